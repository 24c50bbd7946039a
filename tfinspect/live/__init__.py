"""The only code that imports TensorFlow or Keras."""
