"""The ``demo`` command."""

from finetti.cli.frame import command
from finetti.commands import demo as analysis


@command
def demo() -> analysis.Demo:
    """See two readouts: a real clinical trial and a simulated shop experiment.

    For example:
      finetti demo
      finetti demo --html demo.html
    """
    return analysis.demo()
