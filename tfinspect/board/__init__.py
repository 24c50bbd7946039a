"""The TensorBoard tab. It shows the library's own results, and has no analysis of its own."""
