"""The list of commands. Each is loaded only when it is run."""

from __future__ import annotations

from collections.abc import Sequence

from cyclopts import App, ArgumentCollection, CycloptsError, MissingArgumentError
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
        raise OptionError(_usage_message(error, arguments)) from error


def _usage_message(error: CycloptsError, arguments: Sequence[str]) -> str:
    from finetti.data.database import public_url

    error.verbose = False
    no_data = isinstance(error, MissingArgumentError) and "--data" in str(error)
    message = "Name the file that holds the data." if no_data else str(error)
    for url in (word for word in arguments if "://" in word):
        message = message.replace(url, public_url(url))
    command = " ".join(["finetti", *(word for word in arguments[:1] if word in COMMANDS)])
    return f"{message} See '{command} --help'."


def _options_file(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Fill in what the command line left out: from the command's table, then from the top level."""
    paths = [token.value for each in arguments if each.name == "--config" for token in each.tokens]
    for path in paths:
        sources = [Toml(path, must_exist=True, use_commands_as_keys=own) for own in (True, False)]
        try:
            _ = sources[0].config
        except CycloptsError as error:
            raise OptionError(f"Cannot read {path} as TOML: {error.__cause__}.") from error
        for source in sources:
            source(app, commands, arguments)
