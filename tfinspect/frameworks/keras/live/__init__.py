"""Live Keras 2 and 3 models, on any backend. Nothing here imports TensorFlow."""
