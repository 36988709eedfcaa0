"""The ``demo`` command."""

from finetti.analysis import demo as analysis
from finetti.cli.frame import command


@command
def demo() -> analysis.Demo:
    """See two readouts: a real clinical trial and a simulated shop experiment.

    For example:
      finetti demo
      finetti demo --html demo.html
    """
    return analysis.demo()
