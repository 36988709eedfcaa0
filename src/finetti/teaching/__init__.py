"""Draper's objects: the Dirichlet process, conjugate models and likelihood."""
