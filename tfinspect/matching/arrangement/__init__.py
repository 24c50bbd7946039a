"""A weight that fits can still mean something else: its rows may meet other features now than when it was saved."""
