"""Run a TensorFlow graph op by op, on TensorFlow's own kernels.

The graph is never imported or given a session. So only ops that compute are run, old graphs need no upgrade, every
tensor can be seen, and a live model's state is out of reach.
"""
