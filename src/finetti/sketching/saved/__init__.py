"""Sketches in place of rows: their files, their merging and their reuse."""
