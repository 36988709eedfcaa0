"""How often shrinkage flags a segment, when none differs and when one does."""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import percent, print_table, simulation_error

RUNS = 300
SPARSE_RUNS = 20
SEGMENTS = 50
LIFT = 0.1
PLANTED = 40
SIZES = np.geomspace(40, 8000, SEGMENTS).astype(int)


def conversions(rng, level):
    return (rng.random(len(level)) < 0.02 * level).astype(float)


def revenue(rng, level):
    return conversions(rng, level) * rng.lognormal(3, 1, len(level))


def flagged(draw, planted_lift, rng):
    """The segments flagged in one experiment whose baselines differ tenfold."""
    segment = np.repeat(np.arange(SEGMENTS), SIZES)
    baselines = rng.permutation(np.geomspace(1, 10, SEGMENTS))
    baselines[PLANTED] = 10
    arm = rng.integers(0, 2, len(segment))
    lift = np.where(segment == PLANTED, planted_lift, LIFT)
    rows = {"arm": arm, "segment": segment, "x": draw(rng, baselines[segment] * (1 + lift * arm))}
    result = finetti.compare(pl.DataFrame(rows), arm="arm", metrics="x", by="segment")
    return {e.segment for e in result.effects if e.shrunk and e.shrunk.differs}


def rows():
    rng = np.random.default_rng(0)
    for draw in (conversions, revenue):
        alarms = np.mean([bool(flagged(draw, LIFT, rng)) for _ in range(RUNS)])
        found = np.mean([str(PLANTED) in flagged(draw, 1.5, rng) for _ in range(RUNS // 3)])
        yield draw.__name__.capitalize(), percent(alarms, most=0.06), percent(found, least=0.8)


def summary(sizes, segments, **figures):
    labels = {"arm": np.repeat([0, 1], segments), "segment": np.tile(np.arange(segments), 2)}
    return pl.DataFrame(labels | {"n": np.repeat(sizes, segments)} | figures)


def one_odd(segments, errors_away, rng):
    """Whether the odd segment is flagged and covered, whether another is, and `p_differ`."""
    means = np.repeat([10.0, 10.5], segments)
    means[segments] += errors_away * np.sqrt(0.02)
    table = summary([10_000] * 2, segments, mean=rng.normal(means, 0.1), sd=10.0)
    result = finetti.compare(table, by="segment")
    odd, *others = (e.shrunk for e in result.effects if e.shrunk)
    covered = odd.estimate.lower < means[segments] / 10 - 1 < odd.estimate.upper
    false = any(each.differs for each in others) or (odd.differs and not errors_away)
    return odd.differs, covered, false, result.heterogeneity[0].p_differ


def odd_rows():
    rng = np.random.default_rng(1)
    for segments, least in ((20, 0.7), (100, 0.5)):
        alike, odd = (np.array([one_odd(segments, z, rng) for _ in range(RUNS)]) for z in (0, 4))
        yield (
            segments,
            percent(odd[:, 0].mean(), least=least),
            percent(odd[:, 1].mean()),
            percent(np.mean([alike[:, 2], odd[:, 2]]), most=0.06),
            percent(np.median(alike[:, 3])),
        )


def sparse_rows():
    rng = np.random.default_rng(2)
    for sizes in ((1800, 200), (200, 1800)):
        gaps, covered = [], []
        for _ in range(SPARSE_RUNS):
            successes = rng.binomial(np.repeat(sizes, 200), 0.02)
            table = summary(sizes, 200, successes=successes)
            overall, *segments = finetti.compare(table, by="segment").effects
            shrunk = [effect.shrunk for effect in segments]
            gaps += [s.estimate.median - overall.lift.median for s in shrunk if s.scale == "lift"]
            covered += [s.estimate.lower < 0 < s.estimate.upper for s in shrunk]
        gap = percent(abs(np.mean(gaps)), most=0.02)
        yield f"{sizes[0]:,} / {sizes[1]:,}", gap, percent(np.mean(covered), least=0.9)


if __name__ == "__main__":
    print_table(
        f"50 segments of 40 to 8,000 units with a lift of +10% ({simulation_error(RUNS)})",
        ["Data", "Runs that flag any segment", "Finds one segment at +150%"],
        rows(),
    )
    print_table(
        f"Equal segments, of which one is 4 standard errors away ({simulation_error(RUNS)})",
        [
            "Segments",
            "It is flagged",
            "It is covered",
            "Runs with a false flag",
            "Median `p_differ` if none is away",
        ],
        odd_rows(),
    )
    print_table(
        f"A/A tests with 200 segments at 2% conversion ({SPARSE_RUNS} runs)",
        ["Control / arm, in each", "Shrunk lifts' mean distance from the overall lift", "Coverage"],
        sparse_rows(),
    )
