"""Views of results: terminal, notebook, JSON and generated code."""
