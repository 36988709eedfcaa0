"""The list of commands. Each is loaded only when it is run."""

from __future__ import annotations

from collections.abc import Sequence

from cyclopts import App, ArgumentCollection, CycloptsError
from cyclopts.config import Toml

from finetti.errors import OptionError

COMMANDS = {
    "demo": "See two readouts, on built-in data.",
    "describe": "What happened? Each arm's mean, spread and tail.",
    "compare": "What did the treatment do? Lift and a verdict.",
    "borrow": "Compare, with the help of other control groups.",
    "predict": "What will happen? Totals for future units.",
    "decide": "What should we do? The worth of each action.",
    "plan": "How many units does the experiment need?",
    "check": "Can the answer be trusted on data like mine?",
    "sketch": "Save or merge summaries that stand in for rows.",
}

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
        config=_options_file,
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, summary) in enumerate(COMMANDS.items()):
        # A summary would take the place of the fuller help of the command that is being run.
        listed = None if name in arguments else summary
        app.command(f"finetti.cli.{name}:{name}", name=name, help=listed, sort_key=place)
    try:
        app(list(arguments))
    except CycloptsError as error:
        error.verbose = False
        command = " ".join(["finetti", *(word for word in arguments[:1] if word in COMMANDS)])
        raise OptionError(f"{error} See '{command} --help'.") from error


def _options_file(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Fill in what the command line left out: from the command's table, then from the top level."""
    paths = [token.value for each in arguments if each.name == "--config" for token in each.tokens]
    for path in paths:
        for own_table in (True, False):
            Toml(path, must_exist=True, use_commands_as_keys=own_table)(app, commands, arguments)
