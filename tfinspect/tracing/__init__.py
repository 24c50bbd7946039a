"""Run one model and look at each layer, or run two and find where they part. It knows no format."""
