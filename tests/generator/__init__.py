"""Seeded pairs of a model and an edit of it, with the right answer known by construction."""
