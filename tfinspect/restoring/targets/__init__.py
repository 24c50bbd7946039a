"""The kinds of model that a checkpoint is restored into, one module for each stock loader."""
