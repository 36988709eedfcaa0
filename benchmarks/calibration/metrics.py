"""False alarms, coverage and power of means and ratios, beside other methods.

Each shape becomes a population of a few hundred weighted points, so that the runs are counts on
those points and are analysed in batches, as `finetti.check` does.
"""

import itertools
from dataclasses import replace
from functools import cache, partial

import numpy as np

from benchmarks.calibration import shapes
from benchmarks.calibration.harness import (
    FALSE_ALARMS,
    Scenario,
    Yardstick,
    both_rates,
    chance_signs,
    false_alarms,
    percent,
    permutation_signs,
    print_table,
    public_data,
    simulation_error,
    welch_signs,
    worse_side,
)
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.trials import SimulatedArm, Trials

RUNS = 4000
CLOSE_RUNS = 40_000
LIFTED_RUNS = 1000
BATCH = 250
# The delta-lognormal model is slow, so it sees only the first runs.
SLOW_RUNS = 200
UNEQUAL_SHAPES_A_SIDE = 0.08
_POOL, _POINTS = 1_000_000, 300
_RATE = shapes.conversions(0.1)
_RARE = shapes.conversions(0.002)
_FEW_BUYERS = shapes.purchases(0.05, 1.3)


@cache
def scenarios():
    rows = [
        Scenario("Normal", shapes.normal, 30, 30, lift=0.12),
        Scenario("Normal", shapes.normal, 500, 500, lift=0.03),
        Scenario("Normal", shapes.normal, 30, 2970, lift=0.08),
        Scenario("Conversion 10%", _RATE, 500, 500, lift=0.5),
        Scenario("Conversion 10%", _RATE, 4500, 500, lift=0.3),
        Scenario("Conversion 0.2%", _RARE, 1000, 1000, lift=4),
        Scenario("Student's t, 2 d.f.", shapes.two_sided, 100, 900, lift=0.1),
        Scenario("Exponential", shapes.exponential, 1960, 40, lift=0.5),
        Scenario("Lognormal", shapes.lognormal, 30, 30, lift=1),
        Scenario("Lognormal", shapes.lognormal, 1900, 100, lift=0.5),
        Scenario("Pareto 1.5", shapes.pareto, 1000, 1000, lift=0.5),
        Scenario("Pareto 1.5", shapes.pareto, 2700, 300, lift=1),
        Scenario("70% zeros, lognormal", shapes.revenue, 4000, 4000, lift=0.6),
        Scenario("70% zeros, lognormal", shapes.revenue, 12_000, 12_000, lift=0.6),
        Scenario("70% zeros, lognormal", shapes.revenue, 2700, 300, lift=3),
        Scenario("70% zeros, lognormal", shapes.revenue, 300, 29_700, lift=3),
        Scenario("95% zeros, lognormal", _FEW_BUYERS, 19_000, 1000, lift=0.8),
        Scenario("Revenue per order", shapes.orders, 500, 500, "x/y", 0.5),
        Scenario("Revenue per order", shapes.orders, 200, 3800, "x/y", 1),
        Scenario("Clicks per view", shapes.clicks, 1000, 1000, "x/y", 0.4),
        Scenario("Clicks per view", shapes.clicks, 200, 3800, "x/y", 1),
    ]
    if (hillstrom := public_data("hillstrom.csv")) is not None:
        spend = shapes.resampled(hillstrom["spend"])
        rounds = shapes.resampled(public_data("cookie_cats.csv")["sum_gamerounds"])
        rows += [
            Scenario("Hillstrom `spend`", spend, 500, 500, lift=4),
            Scenario("Hillstrom `spend`", spend, 4500, 500, lift=4),
            Scenario("Cookie Cats rounds", rounds, 2000, 2000, lift=0.2),
            Scenario("Cookie Cats rounds", rounds, 9500, 500, lift=0.4),
        ]
    return rows


@cache
def population(draw, lift=0.0):
    """A million units in groups by their residuals' ranks, finer toward both tails.

    A mean's group becomes a point at its mean, and a ratio's is stood for by one of its units.
    """
    columns = draw(np.random.default_rng(0), _POOL, lift)
    x, y = columns["x"], columns.get("y")
    ranks = np.rint(_POOL / (1 + np.exp(np.linspace(14, -14, _POINTS)))).astype(int)
    ranks = np.unique(np.r_[0, ranks, _POOL])
    if y is not None:
        order = np.argsort(x - x.sum() / y.sum() * y)[(ranks[:-1] + ranks[1:]) // 2]
        return Atoms(x[order], np.diff(ranks) / _POOL, y[order])
    x = np.sort(x)
    ranks = np.unique(np.r_[x.searchsorted(x[ranks[:-1]]), x.searchsorted(0, "right"), _POOL])
    return Atoms(np.add.reduceat(x, ranks[:-1]) / np.diff(ranks), np.diff(ranks) / _POOL)


def value(atoms):
    sizes = 1.0 if atoms.denominators is None else atoms.denominators
    return atoms.masses @ atoms.values / np.sum(atoms.masses * sizes)


def at_value(atoms, wanted):
    """The population, scaled to have exactly this mean or ratio."""
    return replace(atoms, values=atoms.values * (wanted / value(atoms)))


def experiments(arm, control, sizes, runs, rng):
    """Batches of simulated pairs of arms."""
    return [
        [
            SimulatedArm.sampled(*each, BATCH, rng)
            for each in zip((arm, control), sizes, strict=True)
        ]
        for _ in range(runs // BATCH)
    ]


def chances(batches, prior="default", factor=1.0):
    return np.concatenate([Trials(*pair, prior).chance_above(factor) for pair in batches])


def welch(batches):
    estimates, variances = np.dstack([np.stack([a.gaussian for a in p], 1) for p in batches])
    return welch_signs(estimates[0] - estimates[1], variances, [arm.n for arm in batches[0]])


def permutation(batches, rng):
    def runs():
        for pair in batches:
            units = np.hstack([[arm.values, arm.sizes] for arm in pair])
            for counts in np.hstack([arm.counts for arm in pair]).astype(int):
                yield np.repeat(units, counts, axis=1)

    return permutation_signs(runs(), round(batches[0][0].n), rng)


def delta_lognormal(pair):
    from bayesian_testing.experiments import DeltaLognormalDataTest

    found = []
    for run in range(SLOW_RUNS):
        test = DeltaLognormalDataTest()
        for name, arm in zip("tc", pair, strict=True):
            values, counts = arm.values[arm.values > 0], arm.counts[run, arm.values > 0]
            sums = [counts @ column for column in (values, np.log(values), np.log(values) ** 2)]
            if counts.any():  # It refuses an arm with no events.
                test.add_variant_data_agg(name, int(arm.n), int(counts.sum()), *sums)
        with np.errstate(all="ignore"):
            both = len(test.data) == 2
            found.append(test.evaluate(1000, run)[0]["prob_being_best"] if both else 0.5)
    return chance_signs(found)


def label(name, sizes):
    return name, "{:,} / {:,}".format(*sizes)


def false_alarm_rows():
    for s in scenarios():
        units, sizes, rng = population(s.draw), (s.n, s.n_control), np.random.default_rng(0)
        batches = experiments(units, units, sizes, RUNS, rng)
        default = chance_signs(chances(batches))
        # A rate near its limit, on either side of it, is measured more closely.
        if abs(np.mean(default != 0) - FALSE_ALARMS) < 2 * (FALSE_ALARMS / RUNS) ** 0.5:
            more = experiments(units, units, sizes, CLOSE_RUNS - RUNS, rng)
            default = np.r_[default, chance_signs(chances(more))]
        others = map(both_rates, (welch(batches), chance_signs(chances(batches[:4], "none"))))
        yield *label(s.name, sizes), *false_alarms(default), *itertools.chain(*others)


def power_row(s, lift, yardstick):
    rng, sizes, control = np.random.default_rng(1), (s.n, s.n_control), population(s.draw)
    arm = population(s.draw, lift)
    is_rate = len(control.values) == 2
    factor = value(arm) / value(control)
    batches = experiments(arm, control, sizes, LIFTED_RUNS, rng)
    default, shuffled, rough = (
        np.mean(signs == np.sign(lift))
        for signs in (chance_signs(chances(batches)), permutation(batches, rng), welch(batches))
    )
    cells = list(yardstick.cells(default, shuffled, uneven=s.n != s.n_control))
    # On these the default promises to be within 2 points of Welch's power.
    if s.n == s.n_control >= 500 and s.draw in (shapes.normal, _RATE):
        cells[0] = percent(default, least=rough - 0.02)
    modelled = s.metric == "x" and control.values.min() >= 0 and not is_rate
    model = percent(np.mean(delta_lognormal(batches[0]) == np.sign(lift))) if modelled else ""
    covered = percent(np.mean(chance_signs(chances(batches, factor=factor)) == 0))
    return *label(s.name, sizes), f"{lift:+.0%}", covered, *cells, percent(rough), model


def power_rows(yardstick):
    for s in scenarios():
        yield power_row(s, s.lift, yardstick)
        if s.n != s.n_control:
            # A fall by this factor is also a rise in the other arm.
            yield power_row(s, 1 / (1 + s.lift) - 1, yardstick)


def unequal_shape_rows():
    pairs = {
        "Twice the buyers, half the basket": (shapes.purchases(0.1, 1.3), _FEW_BUYERS, 10_000),
        "A heavier tail": (partial(shapes.lognormal, sigma=1.5), shapes.lognormal, 2000),
        "Three times the SD": (partial(shapes.normal, sd=6), shapes.normal, 600),
    }
    for name, (changed, plain, units) in pairs.items():
        control = population(plain)
        arm = at_value(population(changed), value(control))
        for n in (units // 20, units // 2, units - units // 20):
            rng, sizes = np.random.default_rng(2), (n, units - n)
            batches = experiments(arm, control, sizes, RUNS, rng)
            default = worse_side(chance_signs(chances(batches)))
            others = permutation(batches[:4], rng), welch(batches)
            cells = [percent(worse_side(signs)) for signs in others]
            yield *label(name, sizes), percent(default, most=UNEQUAL_SHAPES_A_SIDE), *cells


def main():
    first, worse, yardstick = ["Data", "Units, arm / control"], "Its worse side", Yardstick()
    print_table(
        f"A/A tests whose 95% interval excludes zero ({simulation_error(RUNS)})",
        [*first, "Default", worse, "Welch", worse, "`--prior none`", worse],
        false_alarm_rows(),
    )
    print_table(
        f"Coverage of a planted lift, and power ({simulation_error(LIFTED_RUNS)})",
        [*first, "Lift", "Coverage", "Default", "Permutation", "Welch", "Delta-lognormal"],
        power_rows(yardstick),
    )
    yardstick.print_mean()
    print_table(
        f"Equal means in unequal shapes: errors on the worse side ({simulation_error(RUNS)})",
        ["The arm has", first[1], "Default", "Permutation", "Welch"],
        unequal_shape_rows(),
    )


if __name__ == "__main__":
    main()
