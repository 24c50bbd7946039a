"""What a stock restore does, what it should do, why they differ, and the repair."""
