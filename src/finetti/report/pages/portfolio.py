"""The readout of many experiments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from finetti.commands.portfolio import Portfolio
from finetti.inference.portfolio.analysis import PortfolioEffect
from finetti.inference.portfolio.track_record import TrackRecord
from finetti.notes import Note
from finetti.report import numbers, plots
from finetti.report.document import (
    Block,
    Cell,
    Document,
    Facts,
    Figure,
    Grid,
    Heading,
    Lead,
    Notes,
    Text,
)
from finetti.report.effects import grouped
from finetti.report.parts import ending, marked
from finetti.words import joined

# A longer table is for a spreadsheet.
_MOST_ROWS = 200
_ROWS_OF_A_LONG_TABLE = 30
_MOST_REASONS = 10
_MOST_PLOTS = 6
_MOST_NAMED = 4
_DECISIONS = {
    "ship": "ship",
    "do not ship": "do not ship",
    "undecided": "undecided",
    "withheld": "with no verdict",
}
_METHOD = (
    "Each experiment is analysed as compare would, against its own control. The lifts of those "
    "with a verdict then give each metric's distribution of true lifts, as a mixture of normals "
    "on log(1 + lift). Arms that share a control count as one experiment. A shrunk lift is the "
    "posterior under that distribution, and does not change a verdict. Gains are sums of lifts, "
    "and are not compounded."
)


def page(result: Portfolio) -> Document:
    """The verdicts and what they gained, each metric's ideas, then what could not be judged."""
    level, records = result.settings["level"], {each.metric: each for each in result.metrics}
    first = records.get(result.sketch.metrics[0].name)
    details = [*_mostly_withheld(result), *(_worth(first, level) if first else ()), *_harm(result)]
    blocks: list[Block] = [Lead(_tally(result), details)]
    for place, (metric, effects) in enumerate(grouped(result.effects, lambda e: e.metric).items()):
        falls = any(effect.lower_is_better for effect in effects)
        blocks.append(Heading(metric + (" (lower is better)" if falls else "")))
        if record := records.get(metric):
            blocks.append(_facts(record, level))
            caption = "Noise spreads the raw estimates wider than the true lifts."
            if place < _MOST_PLOTS:
                blocks.append(Figure(caption, partial(plots.true_lifts, result, metric)))
        blocks += _table(effects, level, whole=result.details)
    blocks += [*_withheld(result), *ending(result)]
    return Document(numbers.many(len(result.experiments), "experiment"), blocks, _METHOD)


def _tally(result: Portfolio) -> str:
    counts = Counter(str(each.verdict.decision) for each in result.experiments)
    return ", ".join(f"{n:,} {words}" for key, words in _DECISIONS.items() if (n := counts[key]))


def _mostly_withheld(result: Portfolio) -> list[str]:
    """So many failures usually have one cause, such as a control that was not named."""
    withheld = [each for each in result.experiments if each.verdict.decision == "withheld"]
    if 2 * len(withheld) <= len(result.experiments):
        return []
    return [f"Most have no verdict. In {withheld[0].experiment}: {withheld[0].verdict.reason}"]


def _harm(result: Portfolio) -> list[str]:
    harmful = [
        f"{each.experiment} ({joined(each.verdict.losses, _MOST_NAMED)})"
        for each in result.experiments
        if each.verdict.losses
    ]
    words = f"A shipped arm loses on another metric in {numbers.many(len(harmful), 'experiment')}"
    return [f"{words}: {joined(harmful, _MOST_NAMED)}."] if harmful else []


def _worth(record: TrackRecord, level: float) -> list[str]:
    if record.gain is None or record.claimed is None:
        return []
    raw, honest = (numbers.lift(x / record.shipped) for x in (record.claimed, record.gain.median))
    share = round(record.overstated or 0.0, 2)
    luck = f", so {share:.0%} of the raw figure is luck" if 0 < share <= 1 else ""
    if record.shipped == 1:
        return [
            f"The shipped arm's lift on {record.metric} is {raw} raw and {honest} shrunk{luck}."
        ]
    return [
        f"The {record.shipped:,} shipped arms' lifts on {record.metric} average {raw} raw and "
        f"{honest} shrunk{luck}. Their true lifts add up to "
        f"{numbers.median(record.gain, numbers.lift)} ({numbers.level(level)} interval "
        f"{numbers.interval(record.gain, numbers.lift)})."
    ]


def _facts(record: TrackRecord, level: float) -> Facts:
    facts = {
        "Learnt from": f"{numbers.many(record.ideas, 'idea')} in "
        + numbers.many(record.experiments, "experiment"),
        "Shown to win": f"{record.wins:,} ({record.wins / record.ideas:.1%}); "
        f"{record.losses:,} shown to lose",
        "Truly better": f"{numbers.chance(record.p_better)} of ideas, by however little",
        "True lifts": f"Median {numbers.median(record.lift, numbers.lift)}; {numbers.level(level)} "
        f"lie from {numbers.interval(record.lift, numbers.lift)}",
    }
    if record.gain:
        honest = numbers.estimate(record.gain, numbers.lift)
        facts["Shipped in all"] = f"{honest}, against {numbers.lift(record.claimed)} raw"
    return Facts(facts)


def _table(effects: Sequence[PortfolioEffect], level: float, *, whole: bool) -> Iterator[Block]:
    shown = effects
    if len(effects) > _MOST_ROWS and not whole:
        shown = sorted(effects, key=_promise)[:_ROWS_OF_A_LONG_TABLE]
        yield Text(
            f"The best {len(shown)} of {len(effects):,} arms. --details or --csv gives them all."
        )
    rows: list[list[str | Cell]] = [
        [
            e.experiment,
            e.arm,
            _fate(e),
            marked(Cell(numbers.median(e.lift, numbers.lift)), _loss(e)),
            numbers.estimate(e.shrunk.estimate if e.shrunk else None, numbers.lift),
        ]
        for e in shown
    ]
    interval = f"({numbers.level(level)} interval)"
    columns = ["Experiment", "Arm", "Verdict", "Raw lift", f"Shrunk lift {interval}"]
    yield Grid(columns, rows, 3, [e.shrunk.estimate if e.shrunk else None for e in shown])
    yield Notes(list(_remarks(effects)))


def _loss(effect: PortfolioEffect) -> str | None:
    """A loss is marked, since the verdict beside it may be to ship."""
    return "loss" if effect.discovery == "loss" else None


def _promise(effect: PortfolioEffect) -> tuple[bool, float]:
    gain = effect.shrunk.estimate.median if effect.shrunk else 0.0
    return effect.shrunk is None, gain if effect.lower_is_better else -gain


def _fate(effect: PortfolioEffect) -> str:
    if effect.decision == "ship" and not effect.shipped:
        return "ship another"
    return "none" if effect.decision == "withheld" else effect.decision


def _remarks(effects: Sequence[PortfolioEffect]) -> Iterator[Note]:
    """The first note of each kind, with how many more there are."""
    remarks = [(effect, note) for effect in effects if effect.control for note in effect.notes]
    for code, alike in grouped(remarks, lambda remark: remark[1].code).items():
        (effect, note), more = alike[0], len(alike) - 1
        rest = f" {numbers.many(more, 'more arm')} likewise; --csv has their notes." if more else ""
        everyone = more and len(alike) == len(effects) and len({n for _, n in alike}) == 1
        yield note if everyone else Note(code, f"{effect.experiment}: {note.message}{rest}")


def _withheld(result: Portfolio) -> Iterator[Block]:
    withheld = [each for each in result.experiments if each.verdict.decision == "withheld"]
    if withheld:
        yield Heading("No verdict, and not learnt from")
        reasons = [f"{each.experiment}: {each.verdict.reason}" for each in withheld[:_MOST_REASONS]]
        if more := len(withheld) - len(reasons):
            reasons.append(f"{more:,} more; --json gives every reason.")
        yield Notes([Note("withheld", reason) for reason in reasons])
