"""Models that are made of objects: Keras layers and tf.Modules, live or in a file."""
