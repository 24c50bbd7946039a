"""Questions about a single file."""
