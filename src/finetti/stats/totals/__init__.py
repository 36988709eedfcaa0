"""The total of future units."""
