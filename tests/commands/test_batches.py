"""Segments are worked out in batches, and each must get what it would get alone."""

import numpy as np
import polars as pl
import pytest

import finetti

# The units of the control and of the arm, and what is odd about them.
SEGMENTS = {
    "plain": (900, 900, {}),
    "uneven": (1500, 150, {"x": pl.col("x") + 9 * pl.col("h") * pl.col("arm")}),
    "uneven alike": (100, 700, {}),
    "no events": (60, 60, {"x": pl.col("x") * pl.col("arm")}),
    "constant": (30, 30, {"x": 2.0, "y": 1.0}),
    "far apart": (40, 50, {"x": pl.col("x") + 1e4 * pl.col("arm")}),
    "far from zero": (80, 80, {"x": pl.col("x") + 1e9 * pl.col("y")}),
    "few": (5, 6, {}),
    "one unit": (1, 20, {}),
    "one arm": (20, 0, {}),
    "no denominator": (20, 20, {"y": pl.col("y") * pl.col("arm")}),
    "numerators alone": (
        90,
        90,
        {"x": 9 + pl.col("g").sign(), "y": pl.col("y") % 2 * pl.col("arm")},
    ),
    "flat covariates": (70, 70, {"h": 1.0, "g": 0.0}),
    "collinear": (70, 90, {"g": 2 * pl.col("h")}),
    "unbalanced": (40, 40, {"g": pl.col("g") + 1.5 * (pl.col("arm") - 0.5)}),
    "a whale": (200, 200, {"x": pl.col("x") + 1e4 * (pl.int_range(pl.len()) == 3)}),
}


def segment(name, rng):
    *sizes, changes = SEGMENTS[name]
    n = sum(sizes)
    h, y = rng.lognormal(0, 0.5, n), rng.poisson(2, n) + 1.0
    x = y * h * rng.lognormal(0, 1, n) * (rng.random(n) < 0.7)
    columns = {"arm": np.repeat([0, 1], sizes), "x": x, "y": y, "h": h, "g": rng.normal(size=n)}
    return pl.DataFrame(columns).with_columns(**changes, kind=pl.lit(name))


def figures(effect):
    ends = [x for e in (effect.difference, effect.lift) if e for x in (e.lower, e.median, e.upper)]
    chances = [effect.p_better, effect.expected_loss, effect.variance_reduction]
    observed = [effect.n, effect.n_control, effect.observed, effect.observed_control]
    return {at: x for at, x in enumerate([*observed, *chances, *ends]) if x is not None}


@pytest.mark.parametrize("metric", ["x", "x/y"])
@pytest.mark.parametrize("adjust", [(), ("h", "g")])
def test_a_segment_gets_the_same_among_others_as_alone(metric, adjust):
    rng = np.random.default_rng(0)
    units = pl.concat([segment(name, rng) for name in SEGMENTS])
    sketch = finetti.sketch(units, arm="arm", metrics=metric, by="kind", adjust=adjust)
    _, *together = finetti.compare(sketch).effects
    assert len(together) == len(SEGMENTS)
    for effect in together:
        if not effect.n:
            assert "empty_arm" in [note.code for note in effect.notes]
            continue
        only = sketch.regrouped(lambda g, at=effect.place: g if g.place == at else None)
        alone = finetti.compare(only).effects[0]
        assert figures(effect) == pytest.approx(figures(alone), rel=1e-5, abs=1e-8), effect.segment
        codes = [note.code for note in effect.notes if note.code != "unsound_segment"]
        assert codes == [note.code for note in alone.notes], effect.segment


@pytest.mark.parametrize("options", [{}, {"method": "bootstrap", "draws": 200, "seed": 1}])
def test_a_metric_gets_the_same_among_others_as_alone(options):
    units = segment("uneven", np.random.default_rng(1)).with_columns(never=0.0)
    metrics = ["x", "x/y", "never", "median(h)", "any(x)", "g"]
    together = finetti.compare(units, arm="arm", metrics=metrics, cap="p95", **options).effects
    capped = [effect for effect in together if effect.uncapped]
    assert [effect.metric for effect in together] == metrics and len(capped) >= 2
    for effect in [*(e.uncapped for e in capped), *(e for e in together if not e.uncapped)]:
        asked = [effect.metric, "y"]
        alone = finetti.compare(units, arm="arm", metrics=asked, **options).effects[0]
        assert figures(effect) == pytest.approx(figures(alone), rel=1e-4, abs=1e-6), effect.metric


@pytest.mark.parametrize("columns", [2, 7])
def test_combined_cells_have_the_combined_rows_moments(columns):
    rng = np.random.default_rng(2)
    rows, weights = rng.lognormal(size=(3000, 7)), rng.normal(size=(columns, 7))
    units = pl.DataFrame(rows, schema=[*"xabcdef"]).with_columns(arm=0)
    (metric,) = finetti.sketch(units, arm="arm", metrics="x", adjust=[*"abcdef"]).metrics
    # Each covariate has a second column, which holds it capped.
    own = [0, *(1 + metric.covariates.index(name) for name in "abcdef")]
    cells = metric.cells("0")
    mean, comoment = cells.combine(weights @ np.eye(cells.width)[own]).moments()
    assert mean == pytest.approx(weights @ rows.mean(axis=0))
    assert comoment == pytest.approx(2999 * np.cov(weights @ rows.T))
