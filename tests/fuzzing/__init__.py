"""Damage real files at every layer of their formats, and run every command on the result."""
