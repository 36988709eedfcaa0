"""The readout of borrowing from other control groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from finetti.commands.borrow import Borrowing
from finetti.inference.borrowing.calibration import Calibration
from finetti.inference.borrowing.findings import ControlGroup, Reservoir
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.report import numbers, plots
from finetti.report.document import Block, Document, Facts, Figure, Grid, Heading, Lead, Notes, Text
from finetti.report.effects import best_estimate, spread_of
from finetti.report.parts import (
    Notation,
    ending,
    guardrail_blocks,
    notations_of,
    shading,
    verdict_lead,
)
from finetti.report.plots.controls import shrinkage_height
from finetti.stats.arrays import significant

_BOUNDS_SHOWN = 9
_METHODS = {
    "gaussian": "The control groups' true means are taken as draws from one reservoir, Gaussian or "
    "for rates a Beta, whose SD, sigma, is integrated out by quadrature.",
    "hdp": "The control groups' whole distributions are taken as draws from one Dirichlet "
    "process, whose base distribution and concentration are learnt by sampling.",
    "own": " The experiment's own control belongs with the others only with some chance, which "
    "falls as it conflicts with them, and the effect is measured against that control.",
    "reservoir": " The borrowed effect is measured against the reservoir's mean.",
}


def page(result: Borrowing) -> Document:
    """The verdict, each effect both ways, the control groups, then the prior's influence."""
    settings, reservoir = result.settings, result.reservoir
    level = f"{numbers.level(settings['level'])} interval"
    notations = notations_of(result.experiment.sketch)
    reservoirs = {each.metric: each for each in (reservoir, *result.other_reservoirs) if each}
    blocks: list[Block] = [_lead(result, notations), *guardrail_blocks(result.verdict)]
    for place, (metric, notation) in enumerate(notations.items()):
        falls = metric in result.experiment.spec.lower_is_better
        if pair := [effect for effect in result.effects if effect.metric == metric]:
            blocks.append(Heading(metric + (" (lower is better)" if falls else "")))
            blocks += _effects(pair[0], pair[1], level, notation)
        blocks += [] if place else _figures(result)
        if metric in reservoirs:
            blocks += _groups(
                reservoirs[metric], level, notation, named=len(notations) > 1 or not pair
            )
        elif not place:
            blocks.append(Facts({"Pool": ", ".join(result.pool)}))
        if reservoir and result.sensitivity and not place:
            blocks += _sensitivity(result, reservoir, level, notation)
    blocks += _calibration(result.calibration) if result.calibration else []
    blocks += ending(result)
    method, title = _METHODS[settings["model"]], "Control groups"
    if result.effects:
        method += _METHODS[settings["against"]]
        title = f"{settings['treatment']} against {settings['control']}"
    return Document(title, blocks, method)


def _lead(result: Borrowing, notations: Mapping[str, Notation]) -> Lead:
    reservoir, level = result.reservoir, result.settings["level"]
    own = [group for group in reservoir.groups if group.own] if reservoir else []
    gain = [_gain(own[0], reservoir)] if reservoir and own else []
    if result.effects:
        size = best_estimate(result.verdict, result.effects[0], level, notations)
        return verdict_lead(result.verdict, *size, *gain)
    if reservoir is None:
        return Lead("Nothing was borrowed", [result.verdict.reason], "warning")
    spell = notations[reservoir.metric].value
    subject, estimate = (
        (own[0].label, own[0].shrunk) if own else ("A new control", reservoir.new_group)
    )
    headline = (
        f"{subject}: {numbers.median(estimate, spell)} ({numbers.level(level)} interval "
        f"{numbers.interval(estimate, spell)})"
    )
    alone = [f"On its own it has {numbers.estimate(group.raw, spell)}." for group in own]
    return Lead(headline, [result.verdict.reason, *alone, *gain])


def _figures(result: Borrowing) -> Iterator[Figure]:
    shaded = shading(result.settings["level"])
    if result.effects and result.effects[0].difference:
        yield Figure(f"The borrowed effect. {shaded}", partial(plots.lift, result.effects[0]))
    if result.reservoir:
        caption = "Each control group on its own, and drawn toward the others."
        yield Figure(caption, partial(plots.shrinkage, result), shrinkage_height(result))
        yield Figure(f"The posterior of sigma. {shaded}", partial(plots.sigma, result))
    if result.sensitivity:
        caption = "The borrowed effect's interval under other priors."
        yield Figure(caption, partial(plots.sensitivity, result))
    if result.calibration:
        caption = "The worst simulated coverage, shaded up to the best. Thin lines are the promise."
        yield Figure(caption, partial(plots.calibration, result), 3.6)


def _gain(own: ControlGroup, reservoir: Reservoir) -> str:
    gained = reservoir.units_gained
    about = numbers.many(round(significant(abs(gained), 3)), "control unit")
    return (
        f"Borrowing in effect {'gained' if gained >= 0 else 'lost'} {about}, "
        f"beside the {numbers.count(own.n)} in {own.label}."
    )


def _effects(borrowed: Effect, alone: Effect, level: str, notation: Notation) -> Iterator[Block]:
    values = alone.observed, alone.observed_control
    arm, control = (numbers.observed(value, spread_of(alone), notation.value) for value in values)
    yield Text(
        f"Observed: {arm} in {alone.arm} "
        f"({numbers.count(alone.n)} units) and {control} in "
        f"{alone.control} ({numbers.count(alone.n_control)})."
    )
    rows = [
        [
            name,
            numbers.estimate(effect.lift, numbers.lift),
            numbers.estimate(effect.difference, notation.change),
            numbers.chance(effect.p_better),
        ]
        for name, effect in (("Borrowed", borrowed), ("Unborrowed", alone))
    ]
    yield Grid(["Control", f"Lift ({level})", f"Difference ({level})", "Chance better"], rows)
    yield Notes(list(dict.fromkeys(borrowed.notes + alone.notes)))


def _groups(
    reservoir: Reservoir, level: str, notation: Notation, *, named: bool
) -> Iterator[Block]:
    yield Heading(f"Control groups on {reservoir.metric}" if named else "Control groups")
    rows = [
        [
            group.label + (" (own)" if group.own else ""),
            numbers.count(group.n),
            numbers.observed(group.observed, group.shrunk.width, notation.value),
            numbers.estimate(group.shrunk, notation.value),
        ]
        for group in reservoir.groups
    ]
    shrunk: list[Estimate | None] = [group.shrunk for group in reservoir.groups]
    yield Grid(["Group", "Units", "Observed", f"Shrunk ({level})"], rows, bars=shrunk)
    facts = {
        "Reservoir mean": numbers.estimate(reservoir.mean, notation.value),
        "A new group": numbers.estimate(reservoir.new_group, notation.value),
        "SD between groups": numbers.estimate(reservoir.sigma, notation.value),
        "In conflict": reservoir.conflict or "no group",
    }
    if reservoir.prior_exchangeable < 1:
        facts["Own is like the rest"] = (
            f"{numbers.chance(reservoir.p_exchangeable)}, from "
            f"{numbers.chance(reservoir.prior_exchangeable)} before the data"
        )
    if run := reservoir.sampling:
        facts["Sampler"] = (
            f"R-hat {run.r_hat:.3f}; {numbers.count(run.draws)} draws are worth "
            f"{numbers.count(run.effective_draws)} independent ones"
        )
    yield Facts(facts)


def _sensitivity(
    result: Borrowing, reservoir: Reservoir, level: str, notation: Notation
) -> Iterator[Block]:
    family = reservoir.sigma_prior.partition(":")[0]
    scale = "lift" if all(each.lift for each in result.sensitivity) else "difference"
    spell = numbers.lift if scale == "lift" else notation.change
    estimates = [getattr(each, scale) for each in result.sensitivity]
    rows = [
        [
            f"{family}:{each.scale:.3g}" + (" (used)" if each.used else ""),
            numbers.estimate(estimate, spell),
            numbers.chance(each.p_better),
        ]
        for each, estimate in zip(result.sensitivity, estimates, strict=True)
    ]
    yield Heading("Under other priors on the SD between groups")
    yield Grid(["Prior", f"{scale.capitalize()} ({level})", "Chance better"], rows, bars=estimates)


def _calibration(calibration: Calibration) -> Iterator[Block]:
    low, high = calibration.sigmas[0], calibration.sigmas[-1]
    sigmas = f"of {low:g}" if low == high else f"from {low:g} to {high:g}"
    yield Heading(f"Coverage against the reservoir under uniform:A, for sigma {sigmas}")
    step = max(len(calibration.coverage) // _BOUNDS_SHOWN, 1)
    marks = {calibration.best: " (best)" if calibration.works else " (safe)"}
    rows = [
        [f"{row.bound:g}{marks.get(row.bound, '')}", *map(_span, row.least, row.most)]
        for index, row in enumerate(calibration.coverage)
        if index % step == 0 or row.bound in marks
    ]
    rows.append(["Simulation error", *(f"±{error:.1%}" for error in calibration.error)])
    yield Grid(["A", *map(numbers.level, calibration.levels)], rows)
    yield Text(_advice(calibration))


def _span(least: float, most: float) -> str:
    low, high = f"{100 * least:.1f}", f"{100 * most:.1f}"
    return f"{high}%" if low == high else f"{low}-{high}%"


def _advice(calibration: Calibration) -> str:
    best = f"{calibration.best:g}"
    finding = f"A = {best} covers best."
    if not calibration.works:
        miss = 100 * min(row.miss for row in calibration.coverage)
        finding = (
            f"No A works at every level: even the closest misses by {miss:.1f} points. "
            f"A = {best} is the least that errs only toward wide intervals."
        )
    return f"{finding} To use it, give --against reservoir --sigma-prior uniform:{best}."
