"""Plots on Matplotlib. Each draws on ``ax``, or on a new figure, and returns the axes."""

from finetti.report.plots.effects import forest, forest_height, lift

__all__ = ["forest", "forest_height", "lift"]
