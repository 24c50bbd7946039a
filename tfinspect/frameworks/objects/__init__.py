"""Live trees of objects, as `tf.train.Checkpoint` saves them."""
