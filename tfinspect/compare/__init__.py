"""How two checkpoints or two graphs differ."""
