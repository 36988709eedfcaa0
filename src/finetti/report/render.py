"""A result in each of its forms."""

from finetti.commands.result import Result
from finetti.report import exports, terminal
from finetti.report.draws import to_dataset
from finetti.report.pages import page_of

__all__ = ["rendered", "to_dataset"]


def rendered(result: Result, form: str) -> str:
    """The result as json, csv, text, markdown, html or a notebook's fragment of HTML."""
    if form in ("json", "csv"):
        return exports.to_json(result) if form == "json" else exports.to_csv(result)
    page = page_of(result)
    if form in ("text", "markdown"):
        return terminal.to_text(page) if form == "text" else exports.to_markdown(page)
    from finetti.report import html

    return html.to_html(page) if form == "html" else html.to_fragment(page)
