"""The readout of the demonstration."""

from finetti.commands.demo import Demo
from finetti.report.document import Document, Heading, Text
from finetti.report.pages import compare


def page(result: Demo) -> Document:
    """Both comparisons, each after a few words on its data."""
    ihga, shop = compare.page(result.ihga), compare.page(result.simulated_shop)
    blocks = [
        Heading("1. A real trial: in-home geriatric assessment (IHGA)"),
        Text("Did home visits keep elderly people out of hospital over two years?"),
        *ihga.blocks,
        Heading("2. A simulated shop"),
        Text(
            "Simulated data, in which most visitors buy nothing and a few spend a lot. The new "
            "checkout truly lifts revenue by 15% and leaves latency alone. Earlier spending "
            "sharpens the estimate, and the slowest tenth of page loads is guarded."
        ),
        *shop.blocks,
        Heading("Next, your own data"),
        Text("finetti compare users.csv --arm variant --control old --metric revenue"),
    ]
    settings = {"IHGA": ihga.settings, "Simulated shop": shop.settings}
    return Document("finetti demo", blocks, shop.method, settings)
