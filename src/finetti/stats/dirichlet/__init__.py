"""Means, ratios and quantiles of a Dirichlet process."""
