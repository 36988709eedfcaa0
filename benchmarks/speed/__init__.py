"""Timings beside peers and baselines. The peers need Python 3.12."""
