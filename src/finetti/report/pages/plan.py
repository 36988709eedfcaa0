"""The readout of a plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from finetti.commands.plan import Plan
from finetti.inference.simulation.sizing import Size
from finetti.notes import Note
from finetti.report import numbers, plots
from finetti.report.document import (
    Block,
    Document,
    Facts,
    Figure,
    Grid,
    Heading,
    Lead,
    Notes,
    Text,
)
from finetti.report.parts import ending, guardrail_blocks, verdict_lead
from finetti.words import joined

_NEW = (
    "Experiments are simulated by drawing units like the baseline's and planting the lift. Power "
    "is the share of them whose verdict finds it, for the smallest treatment arm. With planned "
    "looks, each ends at its first verdict."
)
_RUNNING = (
    "Further units are drawn from each arm's posterior predictive, at the split so far, and the "
    "verdict is taken once more at the end. The expected value is how much better the choice "
    "between the arm and the control is expected to be for having those units."
)


def page(result: Plan) -> Document:
    """The size of a new experiment, or what more units would do for a running one."""
    blocks = list(_new(result) if result.sizes else _running(result))
    if result.extensions or any(size.curve for size in result.sizes):
        blocks.insert(1, Figure("Each point is simulated.", partial(plots.power, result)))
    blocks += ending(result)
    return Document("Plan", blocks, _NEW if result.sizes else _RUNNING)


def _new(result: Plan) -> Iterator[Block]:
    hardest = max(result.sizes, key=_difficulty)
    details = [*_among(hardest, result.sizes), *_looks(hardest), *_prospects(hardest)]
    yield Lead(_headline(hardest, named=len(result.sizes) > 1), details)
    for size in result.sizes:
        yield Heading(size.metric)
        if size.units_per_arm:
            yield Facts(_facts(size, result.settings["level"]))
        if size.curve:
            rows = [[numbers.count(point.units), _simulated(point.power)] for point in size.curve]
            yield Grid(["Units", "Power"], rows, labels=0)
        yield Notes(size.notes)
    if hardest is result.sizes[0]:
        yield from _levers(hardest)
    else:
        yield Text(f"Name {hardest.metric} first to see what would shorten its test.")


def _levers(size: Size) -> Iterator[Block]:
    if not size.levers:
        return
    timed = size.days is not None
    rows = [
        [
            *(lever.name, "" if lever.name == "Together" else lever.option),
            f"{lever.saves:.0%}" if lever.saves >= 0.005 else "nothing",
            numbers.count(lever.units),
            *[numbers.count(lever.days)] * timed,
        ]
        for lever in size.levers
    ]
    yield Heading(f"What would shorten the test of {size.metric}")
    yield Grid(["Lever", "Option", "Saves", "Units", *["Days"] * timed], rows, labels=2)
    assumed = (lever for lever in size.levers if lever.assumes)
    yield Notes([Note("lever", f"{each.name} assumes: {each.assumes}") for each in assumed])


def _difficulty(size: Size) -> tuple[float, ...]:
    """A test must run until its slowest metric is served. Only what was solved for varies."""
    if not size.units_per_arm:
        return ()
    lift, power = abs(size.lift or 0.0), size.power or 0.0
    return size.days or 0, size.units or 0, lift, -power, size.precision or 0.0


def _headline(size: Size, *, named: bool) -> str:
    if not size.units_per_arm:
        return f"No plan for {size.metric}"
    units = f"{numbers.count(size.units)} units"
    units += f" ({numbers.many(size.days, 'day')})" if size.days else ""
    what = f" in {size.metric}" if named else ""
    if size.lift is None:
        return f"{units} give lift{what} to within {numbers.rate(size.precision)} either way"
    return f"{units} detect a lift of {numbers.lift(size.lift)}{what} with {_stated(size)} power"


def _among(hardest: Size, sizes: Sequence[Size]) -> list[str]:
    planned = [size for size in sizes if size.units_per_arm]
    claim = "needs the longest" if hardest.solved == "units" else "is the hardest to measure"
    words = [f"Of the {len(planned)} metrics, {hardest.metric} {claim}."] * (len(planned) > 1)
    if unplanned := [s.metric for s in sizes if not s.units_per_arm and s is not hardest]:
        words.append(f"There is no plan for {joined(unplanned)}; see below.")
    return [" ".join(words)] if words else []


def _looks(size: Size) -> list[str]:
    early = (
        "That is the most. If the lift is real, the test ends after "
        f"{numbers.count(size.expected_units)} units on average."
    )
    run = f"Run compare with {size.run_with}."
    return [*[early] * bool(size.expected_units), *[run] * bool(size.run_with)]


def _prospects(size: Size) -> Iterator[str]:
    if (found := size.prospects) is None:
        return
    yield (
        f"At this size, an idea like the past ones ships with a chance of {_simulated(found.p_win)}"
        f", for an expected lift of {_small(found.expected_gain)} from each test."
    )
    if found.best_gain is None:
        yield "--population finds the size that gains the most."
    else:
        yield (
            f"Over {numbers.count(found.population)} units, a test of "
            f"{numbers.count(found.best_units)} gains the most: "
            f"{_small(found.best_gain)} on average."
        )


def _small(lift: float) -> str:
    return numbers.lift(lift, abs(lift))


def _stated(size: Size) -> str:
    """A power that was found is spelt as a chance, and one that was asked for as it was given."""
    return (_simulated if size.solved == "power" else numbers.level)(size.power or 0.0)


def _simulated(share: float) -> str:
    """A share of a hundred runs or more, whose error leaves no room for a decimal."""
    return ">99%" if share > 0.99 else "<1%" if share < 0.01 else f"{share:.0%}"


def _facts(size: Size, level: float) -> dict[str, str]:
    arms = (size.units_per_arm or {}).items()
    facts = {
        "Baseline": (numbers.rate if size.is_rate else numbers.number)(size.baseline),
        "Units": ", ".join(f"{numbers.count(units)} in {arm}" for arm, units in arms),
        "Precision": f"typical {numbers.level(level)} interval ±{numbers.rate(size.precision)}",
    }
    if size.days is not None:
        facts["Days"] = numbers.count(size.days)
    if size.error is not None:
        facts["Simulation error"] = f"{100 * size.error:.1f} points of power"
    if size.prospects:
        facts["A typical idea"] = f"ships with a chance of {_simulated(size.prospects.p_win)}"
    return facts


def _running(result: Plan) -> Iterator[Block]:
    assert result.verdict is not None
    chance = numbers.level(result.settings["power"])
    yield verdict_lead(
        result.verdict,
        *(
            f"About {numbers.count(more)} more units give {arm} a chance of {chance} of a verdict."
            if more
            else f"None of the sizes tried gives {arm} a chance of {chance} of a verdict."
            for arm, more in result.units_to_settle.items()
            if result.verdict.decision == "undecided"
        ),
    )
    yield from guardrail_blocks(result.verdict)
    yield from _extensions(result)


def _extensions(result: Plan) -> Iterator[Block]:
    negligible = max(each.expected_value or 0.0 for each in result.extensions) / 1000
    timed = result.extensions[0].days is not None
    columns = ["More units", *["Days"] * timed, "Chance settled", "Chance ship", "Expected value"]
    for arm in dict.fromkeys(each.arm for each in result.extensions):
        yield Heading(f"{result.extensions[0].metric}: {arm}")
        rows = [
            [
                numbers.count(each.more),
                *[numbers.count(each.days)] * timed,
                _simulated(each.p_settled),
                _simulated(each.p_ship),
                numbers.loss(each.expected_value, negligible),
            ]
            for each in result.extensions
            if each.arm == arm
        ]
        yield Grid(columns, rows, labels=0)
    error = max(each.error for each in result.extensions)
    words = f"Chances have a simulation error of at most {100 * error:.1f} points."
    if "population" not in result.settings and result.extensions[0].expected_value is not None:
        words += " Values are in the metric's units, for each unit; --population totals them."
    yield Text(words)
