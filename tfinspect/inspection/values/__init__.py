"""`ls`, `show`, `stats`, `diff` and `export`."""
