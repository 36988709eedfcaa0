from finetti.analysis import compare as analysis
from finetti.api.readout import Readout, presenting


class Comparison(Readout, analysis.Comparison):
    """What ``compare`` returns: a ``verdict``, the ``effects``, and the health checks."""

    _command = "compare"


compare = presenting(analysis.compare, Comparison)
