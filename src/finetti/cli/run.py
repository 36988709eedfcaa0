"""Running one command: its progress bar, and the forms of its output."""

import io
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from finetti import progress
from finetti.commands.result import Result
from finetti.data.output import check_output
from finetti.errors import OptionError
from finetti.report import terminal
from finetti.report.pages import page_of
from finetti.report.render import rendered
from finetti.spec.config import with_config
from finetti.spec.events import data_in
from finetti.spec.output import PrintSpec


def run_command(name: str, typed: Mapping[str, Any]) -> None:
    """Answer the command ``name``, and print or save its result as ``typed`` asks."""
    options = with_config(name, typed)
    printing = PrintSpec(**{key: options.pop(key, None) for key in PrintSpec.options()})
    if sys.stdout is None:
        raise OptionError("Standard output is closed. Send it to /dev/null instead.")
    tables = printing.given("json", "csv")
    if typed.get("details") and tables and printing.html is None:
        raise OptionError(f"--details has no effect on --{tables[0]}, which holds everything.")
    if printing.html is not None:
        files = [options.get("data"), options.get("output"), *data_in(options.get("events"))]
        check_output(printing.html, "html", [*files, typed.get("config"), options.get("past")])
    # The command reads the experiment file itself, to tell its options from those typed.
    asked = {key: value for key, value in typed.items() if key not in PrintSpec.options()}
    with _progress_bar():
        result = getattr(import_module(f"finetti.commands.{name}"), name)(**asked)
        if printing.html is not None:
            result.to_html(printing.html)
    forms = printing.given("json", "markdown", "csv")
    if forms and isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # These are files for programs, which must get each label whole, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    _print(rendered(result, forms[0]) if forms else _for_terminal(result))


def _for_terminal(result: Result) -> str:
    if not sys.stdout.isatty():
        return rendered(result, "text")
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = max(40, min(terminal.WIDTH, shutil.get_terminal_size().columns))
    return terminal.to_text(page_of(result), colour=colour, width=width)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError:
        # Python would try the same write again as it exits, and complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


@contextmanager
def _progress_bar() -> Iterator[None]:
    with ExitStack() as stack:
        if sys.stderr and sys.stderr.isatty():
            from finetti.cli.bar import Bar

            stack.enter_context(progress.listening(stack.enter_context(Bar())))
        yield
