"""The readout of the demonstration."""

from finetti.commands.demo import SHOP, Demo
from finetti.report import numbers
from finetti.report.document import Code, Document, Heading, Text
from finetti.report.pages import compare
from finetti.report.repeat import experiment_file
from finetti.words import joined

_NEXT = """finetti compare --config experiment.toml --html readout.html
finetti compare users.csv --arm variant --control old --metric revenue"""


def page(result: Demo) -> Document:
    """The path from the shop's raw tables to its verdict, then the trial."""
    shop, ihga = compare.page(result.simulated_shop), compare.page(result.ihga)
    tables = joined([f"{numbers.count(rows)} {name}" for name, rows in result.tables.items()])
    blocks = [
        Heading("1. A simulated shop, from raw events to a verdict"),
        Text(
            f"The tables hold {tables}. The new checkout truly lifts orders by 15%, and leaves "
            "visits alone. One experiment file says what to measure:"
        ),
        Code(experiment_file(SHOP), "toml"),
        *shop.blocks,
        Heading("2. A real trial: in-home geriatric assessment (IHGA)"),
        Text("Did home visits keep elderly people out of hospital over two years?"),
        *ihga.blocks,
        Heading("Next, your own data"),
        Text("Write a file like the shop's or, with a row for each user, give flags:"),
        Code(_NEXT, "sh"),
    ]
    return Document("finetti demo", blocks, shop.method)
