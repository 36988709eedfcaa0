"""Clean rows to sketches; merging; saving."""
