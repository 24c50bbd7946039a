"""Live graphs and sessions."""
