"""Decide which saved variable belongs in which of the model's. One matcher serves every format."""
