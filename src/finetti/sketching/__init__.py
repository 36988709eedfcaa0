"""Summarises rows, and stores and merges the summaries."""
