"""`graph`: structure, mistakes and differences."""
