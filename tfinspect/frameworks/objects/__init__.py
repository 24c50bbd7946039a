"""Trees of objects that own weights, as `tf.train.Checkpoint` saves them. Keras builds on these."""
