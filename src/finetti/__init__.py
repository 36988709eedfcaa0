"""Bayesian non-parametric analysis of randomized experiments."""
