"""The readout of ``sketch``."""

from finetti.commands.sketch import Sketch
from finetti.notes import without
from finetti.report import numbers, parts
from finetti.report.document import Block, Document, Facts, Grid, Lead, Notes

_METHOD = (
    "Each arm's units are grouped into bins of similar values. A bin keeps its count, its least "
    "and greatest value, and its moments. Sketches merge by pooling their bins."
)


def page(result: Sketch) -> Document:
    """Where the sketch is, and what it holds."""
    if result.output is None:
        lead = Lead("What the sketch holds", ["Nothing was written. Name a file with --output."])
    else:
        lead = Lead(f"Saved {result.output}", ["Commands take this file in place of the rows."])
    facts = {"Scans merged": numbers.count(len(result.shards))} if len(result.shards) > 1 else {}
    if result.experiments:
        facts["Experiments"] = ", ".join(result.experiments)
    if result.segments:
        facts["Segments"] = numbers.count(len(result.segments))
    rows = [
        [each.metric, each.arm, numbers.count(each.n), numbers.count(each.bins)]
        for each in result.contents
    ]
    blocks: list[Block] = [
        lead,
        Grid(["Metric", "Arm", "Units", "Bins"], rows, labels=2),
        Notes(without(result.notes, "rows_left_out")),
        Facts({**facts, "Rows": parts.row_account(result.rows)}),
        *parts.meanings(result),
    ]
    return Document("Sketch", blocks, _METHOD)
