"""Live trees of objects."""
