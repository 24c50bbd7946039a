"""`logs` and `scalars`."""
