"""Keras 1, 2 and 3 models and their files."""
