"""Questions about checkpoints, graphs and logs by themselves."""
