"""Bytes to plain data and back, one module for each layer of each format."""
