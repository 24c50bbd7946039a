"""What a TensorFlow graph says about its variables, its Saver and its forward computation."""
