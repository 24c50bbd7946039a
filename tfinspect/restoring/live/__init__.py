"""Live models and initializers: the only part of a check or a repair that imports TensorFlow or Keras."""
