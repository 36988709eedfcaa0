"""What every command shares: its options, a progress bar, and the forms of its output."""

from __future__ import annotations

import inspect
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Annotated, Any, TypedDict, get_args, get_type_hints

from cyclopts import Group, Parameter

from finetti import progress
from finetti.cli.options import parameters
from finetti.commands.result import Result
from finetti.data.output import check_output, write_whole
from finetti.errors import OptionError
from finetti.report import exports, terminal
from finetti.report.document import Document
from finetti.report.pages import page_of

Data = Annotated[
    list[str],
    Parameter(
        help="Files, folders, saved sketches or a database URL; - reads standard input.",
        group=Group("Data", sort_key=-1),
        negative=(),
        json_list=False,
        show_default=False,
    ),
]


class OutputOptions(TypedDict, total=False):
    """Output.

    Attributes
    ----------
    json
        Print strict JSON alone.
    markdown
        Print the readout as Markdown.
    csv
        Print the result's table as CSV.
    html
        Also save the readout, with its plots, as one self-contained page.
    config
        Take options from this TOML file. The command line overrides it.
    """

    json: bool
    markdown: bool
    csv: bool
    html: str
    config: str


# Shared options that mean nothing to a command, and so stay out of its help. They are still read,
# so that the analysis can say what to use instead.
_UNLISTED = {
    "demo": ("config",),
    "borrow": ("by", "adjust", "guardrails"),
    "predict": ("by",),
    "decide": ("by",),
    "plan": ("by", "draws"),
    "check": ("by", "draws", "prior", "method"),
}


def command(analyse: Callable[..., Result]) -> Callable[..., None]:
    """Make a command of ``analyse(data: Data, **options: Unpack[SomeOptions])``.

    Each key of the TypedDict becomes an option, and only those that were given are passed on. The
    result is shown by the module of ``finetti.report.pages`` that has the function's name.
    ``data`` is None if the function gives it that default and no file is named.
    """
    hints = get_type_hints(analyse, include_extras=True)
    declarations = get_args(hints["options"]) if "options" in hints else ()
    leading = [
        each.replace(annotation=Data, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
        for each in inspect.signature(analyse).parameters.values()
        if each.name == "data"
    ]

    def run(*data: list[str], **options: Any) -> None:
        output = {name: options.pop(name, None) for name in OutputOptions.__annotations__}
        forms = [name for name in ("json", "markdown", "csv") if output[name]]
        if len(forms) > 1:
            raise OptionError(f"Give only one of --{forms[0]} and --{forms[1]}.")
        if sys.stdout is None:
            raise OptionError("Standard output is closed. Send it to /dev/null instead.")
        inputs = [data, options.get("events"), options.get("output"), output["config"]]
        if output["html"] is not None:
            check_output(output["html"], inputs)
        with _progress_bar():
            result = analyse(*data, **options)
            page = cache(partial(page_of, analyse.__name__, result, data[0] if data else ()))
            if output["html"] is not None:
                from finetti.report.html import to_html

                write_whole(output["html"], to_html(page()), inputs)
        _print(_rendered(result, page, forms[0] if forms else "text"))

    keywords = parameters(
        *declarations, OutputOptions, unlisted=_UNLISTED.get(analyse.__name__, ())
    )
    signature = inspect.Signature([*leading, *keywords])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    run.__doc__ = analyse.__doc__
    return run


def _rendered(result: Result, page: Callable[[], Document], form: str) -> str:
    if form == "json":
        return exports.to_json(result)
    if form == "csv":
        return exports.to_csv(result)
    if form == "markdown":
        return exports.to_markdown(page())
    if not sys.stdout.isatty():
        return terminal.to_text(page())
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = max(40, min(terminal.WIDTH, shutil.get_terminal_size().columns))
    return terminal.to_text(page(), colour=colour, width=width)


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
