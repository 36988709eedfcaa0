"""How often shrinkage flags a segment, when none differs and when one does."""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import percent, print_table, simulation_error

RUNS = 300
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


if __name__ == "__main__":
    print_table(
        f"50 segments of 40 to 8,000 units with a lift of +10% ({simulation_error(RUNS)})",
        ["Data", "Runs that flag any segment", "Finds one segment at +150%"],
        rows(),
    )
