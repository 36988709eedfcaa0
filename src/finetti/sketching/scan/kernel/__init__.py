"""The scanner for local tables."""
