"""Hold tfinspect to the real loaders on every layer and optimizer that the installed Keras has, on any backend."""
