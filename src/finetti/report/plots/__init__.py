"""Plots on Matplotlib. Each draws on ``ax``, or on a new figure, and returns the axes."""

from finetti.report.plots.controls import calibration, sensitivity, shrinkage, sigma
from finetti.report.plots.effects import forest, lift
from finetti.report.plots.forecasts import false_alarms, gains, power, predictive
from finetti.report.plots.lifts import true_lifts
from finetti.report.plots.shapes import cdf_bands, likelihood
from finetti.report.plots.timelines import since_exposure, timeline

__all__ = [
    "calibration",
    "cdf_bands",
    "false_alarms",
    "forest",
    "gains",
    "lift",
    "likelihood",
    "power",
    "predictive",
    "sensitivity",
    "shrinkage",
    "sigma",
    "since_exposure",
    "timeline",
    "true_lifts",
]
