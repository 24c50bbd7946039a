"""TensorFlow graphs: their variables, their Saver and their forward computation."""
