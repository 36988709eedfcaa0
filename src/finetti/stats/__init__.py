"""The mathematics, on NumPy arrays alone."""
