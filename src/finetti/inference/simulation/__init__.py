"""Experiments simulated on the user's own units, for `plan` and `check`."""
