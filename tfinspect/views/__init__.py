"""The view of each result: as a page, as HTML, in TensorBoard or as code."""
