"""The command line's parser, made from the registry of commands."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from finetti.cli.options import function_for
from finetti.errors import OptionError
from finetti.spec.commands import COMMANDS

_HELP = """Bayesian non-parametric analysis of randomized experiments.

For example:
  finetti demo
  finetti compare orders.csv --arm variant --control old --metric revenue
  finetti compare --help
"""


def run(arguments: Sequence[str]) -> None:
    """Run the command that ``arguments`` name."""
    app = App(
        name="finetti",
        help=_HELP,
        help_format="plaintext",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, spec) in enumerate(COMMANDS.items()):
        # Building options takes time, so commands that are only listed get none.
        function = function_for(name) if name in arguments else lambda: None
        app.command(function, name=name, help=inspect.getdoc(spec), sort_key=place)
    try:
        app(list(arguments))
    except CycloptsError as error:
        raise OptionError(_usage_message(error, arguments)) from error


def _usage_message(error: CycloptsError, arguments: Sequence[str]) -> str:
    error.verbose = False
    command = " ".join(["finetti", *(word for word in arguments[:1] if word in COMMANDS)])
    return f"{error} See '{command} --help'."
