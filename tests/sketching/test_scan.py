"""Both scanners, against moments taken row by row and against each other."""

from dataclasses import fields
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import finetti
from finetti import limits
from finetti.errors import DataError, LimitError
from finetti.sketching.cells import Cells
from finetti.sketching.groups import NULL_SEGMENT, ONLY_ARM, Dimension, Group, segment_place
from finetti.sketching.scan import query
from finetti.sketching.scan.bins import Block
from finetti.sketching.scan.kernel import threads
from finetti.stats.dirichlet.contour import log_odds_positive
from tests.scanning import ADJUSTED, ALL, RATIO, SCANNERS, X, scanned, use
from tests.sketches import build_sketch

SHAPES = {
    "zero-inflated": lambda rng, n: rng.lognormal(3, 2, n) * (rng.random(n) < 0.3),
    "pareto": lambda rng, n: rng.pareto(1.1, n),
    "two-sided": lambda rng, n: rng.standard_t(2, n),
    "whale": lambda rng, n: np.append(rng.exponential(1, n - 1), 1e7),
    "1e9 + Cauchy": lambda rng, n: 1e9 + rng.standard_cauchy(n),
    "heights": lambda rng, n: rng.normal(170, 9, n),
    "tiny": lambda rng, n: rng.normal(5e-12, 1e-12, n),
    "counts": lambda rng, n: rng.poisson(30, n).astype(float),
}


@pytest.fixture(params=SCANNERS)
def scanner(request, monkeypatch):
    use(request.param, monkeypatch)
    return request.param


@pytest.fixture
def passes(monkeypatch, scanner):
    """A list that grows by one for each pass over the rows."""
    made = []
    module, name = (query, "_one_pass") if scanner == "query" else (threads, "tally")
    real = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: made.append(1) or real(*a, **k))
    return made


def central_sums(cells):
    """The whole group's central sums of powers 2 to 4, pooled from its bins."""
    centres = cells.mean[:, 0] + (cells.origin - cells.origin[0])
    centres -= centres[cells.count.argmax()]
    d = centres - cells.count @ centres / cells.n
    n, m2, m3, m4 = cells.count, cells.comoment[:, 0, 0], cells.m3, cells.m4
    return [
        (m2 + n * d**2).sum(),
        (m3 + 3 * d * m2 + n * d**3).sum(),
        (m4 + 4 * d * m3 + 6 * d**2 * m2 + n * d**4).sum(),
    ]


def assert_moments(cells, *columns):
    """The cells hold the means and co-moments of these columns."""
    rows = np.column_stack(columns)
    shifted = rows - rows[0]
    deviations = shifted - shifted.mean(axis=0)
    spread = deviations.std(axis=0)
    mean, comoment = cells.moments()
    assert cells.n == len(rows)
    # The first column is rebuilt from the lead, so it inherits the rounding of the others.
    size = abs(mean)
    size[0] += abs(cells.slopes).max(axis=0) @ size[1:]
    assert (abs(mean - rows.mean(axis=0)) <= 1e-9 * spread + 1e-14 * size).all()
    error = abs(comoment - deviations.T @ deviations)
    assert (error <= 1e-6 * len(rows) * np.outer(spread, spread)).all()


def assert_same(first, second, rtol):
    for field in fields(Cells):
        a, b = getattr(first, field.name), getattr(second, field.name)
        np.testing.assert_allclose(a, b, rtol=0, atol=rtol * abs(b).max(initial=0))


def orders(rng, n):
    y = rng.poisson(2, n).astype(float)
    z = rng.lognormal(0, 1, n)
    return {"x": y * rng.gamma(4, 5, n) + 10 * z * (y > 0), "y": y, "z": z}


@pytest.mark.parametrize("arrange", [np.sort, np.asarray])
@pytest.mark.parametrize("shape", SHAPES)
def test_moments_are_those_of_the_rows(scanner, shape, arrange):
    x = arrange(SHAPES[shape](np.random.default_rng(1), 4_000))
    cells = scanned({"x": x}).cells[0][ALL]
    assert_moments(cells, x)
    d = (x - x[0]) - (x - x[0]).mean()
    for power, found in enumerate(central_sums(cells), 2):
        assert abs(found - (d**power).sum()) <= 1e-8 * (abs(d) ** power).sum()
    assert cells.zeros.sum() == (x == 0).sum()
    assert (cells.origin + cells.low).min() == pytest.approx(x.min(), rel=1e-14)
    assert (cells.origin + cells.high).max() == pytest.approx(x.max(), rel=1e-14)
    assert cells.comoment.sum() <= 0.5 * (d**2).sum()


@pytest.mark.parametrize("n", [5, 12, 40, 1_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_two_atoms_a_bin_give_the_posterior_of_the_rows(scanner, shape, n):
    x = SHAPES[shape](np.random.default_rng(n), n)
    cells = scanned({"x": x}).cells[0][ALL]
    m2 = cells.comoment[:, 0, 0]
    half = np.divide(cells.m3, 2 * m2, out=np.zeros_like(m2), where=m2 > 0)
    reach = np.sqrt(half**2 + m2 / cells.count)
    upper = (1 - np.divide(half, reach, out=np.zeros_like(m2), where=m2 > 0)) / 2
    centres = cells.origin - x.mean() + cells.mean[:, 0] + half
    atoms = np.append(centres - reach, centres + reach)
    masses = np.append(1 - upper, upper) * np.tile(cells.count, 2)
    t = np.linspace(-2, 2, 9)[:, None] * x.std() / np.sqrt(n + 1)
    if x.std() > 0:
        ours = log_odds_positive(atoms - t, masses)
        exact = log_odds_positive(x - x.mean() - t, np.ones(n))
        np.testing.assert_allclose(np.tanh(ours / 2) / 2, np.tanh(exact / 2) / 2, atol=1e-4)


@pytest.mark.parametrize("missing", ["drop", "zero"])
def test_the_scanners_fill_the_same_cells(monkeypatch, missing):
    rng, n = np.random.default_rng(2), 3_000
    columns = {
        "arm": rng.choice(["a", "a rather long label"], n),
        "by": rng.integers(0, 3, n),
        "n": rng.integers(0, 4, n),
        "x": np.where(rng.random(n) < 0.1, np.nan, rng.standard_t(3, n)),
        "y": rng.choice([0.0, 1, 2, 4, 8, 1024, -16, 0.5], n),
    }
    blocks = [X, Block(("y",)), Block(("x", "y"), is_joint=True)]
    found = []
    for name in ["query", "compiled"]:
        use(name, monkeypatch)
        monkeypatch.setattr(threads, "_PILOT_ROWS", 0)
        found.append(scanned(columns, blocks, arm="arm", segment="by", count="n", missing=missing))
    assert vars(found[0]) | {"cells": ()} == vars(found[1]) | {"cells": ()}
    for ours, theirs in zip(found[0].cells, found[1].cells, strict=True):
        assert list(ours) == list(theirs)
        for group in ours:
            assert_same(ours[group], theirs[group], 1e-9)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.floats(-1e50, 1e50).filter(lambda v: not 0 < abs(v) < 1e-40), min_size=1),
    st.sampled_from(SCANNERS),
)
def test_any_values_give_possible_bins_and_their_exact_variance(values, name):
    with pytest.MonkeyPatch.context() as patch:
        use(name, patch)
        cells = scanned({"x": values}).cells[0][ALL]
    assert (cells.low <= cells.mean[:, 0]).all() and (cells.mean[:, 0] <= cells.high).all()
    assert (cells.high[:-1] < cells.low[1:]).all()
    assert (cells.comoment >= 0).all() and (cells.m4 >= 0).all()
    exact = [Fraction(value) for value in values]
    mean = sum(exact) / len(exact)
    squares = float(sum((value - mean) ** 2 for value in exact))
    assert central_sums(cells)[0] == pytest.approx(squares, rel=1e-9, abs=0)


def test_bins_of_ties_have_no_spread(scanner):
    cells = scanned({"x": np.tile([0.0, 0.1, 19.99], 1_001)}).cells[0][ALL]
    assert cells.low.tolist() == cells.high.tolist() == cells.mean[:, 0].tolist() == [0, 0.1, 19.99]
    assert not (cells.comoment.any() or cells.m3.any() or cells.m4.any() or cells.origin.any())


@pytest.mark.parametrize(
    "block", [RATIO, ADJUSTED, Block(("x", "y", "z"), True), Block(("x", "y", "z"), is_joint=True)]
)
@pytest.mark.parametrize("far", [0, 1e9])
def test_several_columns_keep_their_co_moments(scanner, block, far):
    columns = orders(np.random.default_rng(3), 3_000)
    columns["z"] += far
    cells = scanned(columns, [block]).cells[0][ALL]
    assert_moments(cells, *(columns[name] for name in block.columns))


@pytest.mark.parametrize("n", [20, 50, 2_000])
@pytest.mark.parametrize(("metric", "adjust"), [("x/y", None), ("x", "z"), ("x/y", "z")])
def test_bins_of_several_columns_give_the_posterior_of_the_rows(scanner, metric, adjust, n):
    rng = np.random.default_rng(n)
    habit = rng.lognormal(0, 1, n)
    views = rng.poisson(2 * habit)
    before = rng.poisson(2 * habit) * rng.lognormal(3, 1, n)
    rows = pl.DataFrame({"x": rng.binomial(views, 0.1), "y": views, "z": before})
    rows = rows.with_columns(arm=np.arange(n) % 2)
    options = {"arm": "arm", "metrics": metric, "adjust": adjust}
    ours, exact = (
        finetti.compare(build_sketch(rows, options, distinct=distinct)).effects[0].difference
        for distinct in (False, True)
    )
    chances = np.linspace(0.025, 0.975, 5)
    points = exact.distribution.quantile(chances)
    np.testing.assert_allclose(ours.distribution.cdf(points), chances, atol=0.002)


def test_each_group_is_binned_on_its_own_residual(scanner):
    rng = np.random.default_rng(4)
    y = rng.gamma(2, 1, 4_000)
    slope = np.repeat([20.0, 25.0], 2_000)
    columns = {"arm": slope, "x": slope * y + rng.normal(0, 0.01, 4_000), "y": y, "z": y}
    for groups in scanned(columns, [RATIO, ADJUSTED], arm="arm").cells:
        for group, cells in groups.items():
            assert cells.slopes == pytest.approx(float(group.arm), abs=0.003)


def test_a_large_cluster_gets_its_own_cell(scanner):
    size = np.append(np.full(19, 100.0), 815.0)
    total = 2 * size + np.append(np.tile([-3.0, 3.0], 9), [-3.0, 3.0])
    cells = scanned({"x": total, "y": size}, [RATIO]).cells[0][ALL]
    assert cells.count[cells.mean[:, 1] > 100].tolist() == [1]


def test_a_constant_ratio_settles_with_no_variance_to_speak_of(scanner, passes):
    y = np.random.default_rng(5).integers(1, 50, 2_000).astype(float)
    cells = scanned({"x": 0.1 * y, "y": y}, [RATIO]).cells[0][ALL]
    assert 0 <= central_sums(cells)[0] < 1e-22
    assert len(passes) <= 2


def test_constant_and_repeated_covariates_do_no_harm(scanner):
    columns = orders(np.random.default_rng(6), 1_000)
    columns |= {"same": columns["z"], "flat": np.full(1_000, 0.1)}
    cells = scanned(columns, [Block(("x", "z", "same", "flat"))]).cells[0][ALL]
    assert_moments(cells.combine(np.eye(4)[:2]), columns["x"], columns["z"])
    assert not cells.comoment[:, 3].any()


@pytest.mark.parametrize(
    "segments",
    [
        pl.Series(["p", "q", None]),
        pl.Series(["p", "q", None], dtype=pl.Categorical),
        pl.Series([1.5, 2.0, float("nan")]),
        pl.Series([True, False, None]),
        pl.Series([1, 2, None], dtype=pl.Date),
    ],
    ids=lambda series: str(series.dtype),
)
def test_unusual_segments_are_scanned_about_their_own_centres(scanner, passes, segments):
    which = np.repeat([0, 1, 2], 500)
    x = np.array([0, 1e9, -1e12])[which] + np.random.default_rng(7).normal(size=1_500)
    columns = {"by": segments.gather(which), "x": x, "w": -x}
    found = scanned(columns, [X, Block(("w",))], segment="by")
    assert Group(ONLY_ARM, segment_place("by", NULL_SEGMENT)) in found.units
    for groups in found.cells:
        squares = sorted(central_sums(cells)[0] for cells in groups.values())
        assert squares == pytest.approx(sorted(500 * x.reshape(3, -1).var(axis=1)), rel=1e-6)
    assert len(passes) == 2


def test_ordinary_metrics_share_one_pass_about_zero(scanner, passes):
    rng = np.random.default_rng(8)
    columns = {name: SHAPES[name](rng, 2_000) for name in ["zero-inflated", "pareto", "two-sided"]}
    found = scanned(columns, [Block((name,)) for name in columns])
    assert len(passes) == 1
    for groups, x in zip(found.cells, columns.values(), strict=True):
        assert not groups[ALL].origin.any()
        assert_moments(groups[ALL], x)


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize(
    ("start", "dtype"), [(4 * 10**18 + 77, pl.Int64), (-4 * 10**18, pl.Int64), (10**19, pl.UInt64)]
)
def test_huge_integers_keep_their_digits(scanner, start, dtype, distinct):
    small = np.random.default_rng(9).integers(0, 5, 500)
    x = pl.Series([start + int(value) for value in small], dtype=dtype)
    cells = scanned({"x": x}, distinct=distinct).cells[0][ALL]
    origin = int(cells.origin[0])
    mean, comoment = cells.moments(origin)
    assert mean[0] + (origin - start) == pytest.approx(small.mean(), abs=1e-9)
    assert comoment[0, 0] == pytest.approx(500 * small.var())


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize(("missing", "n", "dropped"), [("drop", 2, (4, 5)), ("zero", 4, (2, 2))])
def test_every_row_is_accounted_for(scanner, missing, n, dropped, distinct):
    columns = {
        "arm": ["a"] * 6 + [None, None],
        "x": [1.0, 3.0, None, np.nan, -np.inf, 1e61, 5.0, None],
        "y": [1.0, None, None, 1.0, 1.0, 1.0, 1.0, 1.0],
    }
    found = scanned(columns, [X, RATIO], arm="arm", missing=missing, distinct=distinct)
    assert (found.rows, found.no_arm, found.units) == (8, 2, {Group("a"): 6})
    assert (found.missing, found.infinite) == ({"x": 2, "y": 2}, {"x": 2, "y": 0})
    assert found.dropped == dropped
    cells = found.cells[0][Group("a")]
    assert (cells.n, cells.zeros.sum(), cells.moments()[0][0]) == (n, n - 2, 4 / n)


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("x", [[], [None, None]])
def test_a_table_with_no_values_has_no_cells(scanner, x, distinct):
    values = pl.Series(x, dtype=pl.Float64)
    columns = {"arm": pl.Series(["a"] * len(x), dtype=pl.String), "x": values, "y": values}
    found = scanned(columns, [X, RATIO], arm="arm", distinct=distinct)
    assert (found.cells, found.rows) == (({}, {}), len(x))


@pytest.mark.parametrize("distinct", [False, True])
def test_counts_stand_for_repeated_rows(scanner, distinct):
    rng = np.random.default_rng(10)
    columns, n = orders(rng, 500), rng.integers(0, 5, 500)
    columns["x"][n == 0] = 1e30
    found = scanned(columns | {"n": n}, [X, RATIO], count="n", distinct=distinct)
    x, y = (columns[name].repeat(n) for name in "xy")
    assert (found.rows, found.units) == (500, {ALL: n.sum()})
    assert_moments(found.cells[0][ALL], x)
    assert_moments(found.cells[1][ALL], x, y)


@pytest.mark.parametrize("bad", [-1.0, 0.5, None, np.nan, np.inf])
def test_a_count_must_be_a_whole_number(scanner, bad):
    with pytest.raises(DataError, match=r"'n'.*whole number"):
        scanned({"x": [1.0, 2.0], "n": [3.0, bad]}, count="n")


@pytest.mark.parametrize(
    ("role", "limit"), [("arm", "200 arms"), ("segment", "2,000 segments"), ("day", "5,000 days")]
)
def test_an_id_is_refused_as_a_label(scanner, role, limit):
    with pytest.raises(LimitError, match=f"'id' has more than {limit}"):
        scanned({"id": np.arange(6_000), "x": np.ones(6_000)}, **{role: "id"})


def test_each_experiment_has_its_own_arms(scanner):
    columns = {"arm": np.arange(600), "test": np.arange(600) // 3, "x": np.ones(600)}
    assert len(scanned(columns, arm="arm", experiment="test").units) == 600


def test_groups_have_a_label_in_every_dimension(scanner):
    rng = np.random.default_rng(12)
    roles = {"day": "d", "experiment": "e", "segment": "s", "stratum": "b"}
    frame = pl.DataFrame({name: rng.integers(0, 2, 3_000) for name in ["arm", *roles.values()]})
    frame = frame.with_columns(z=rng.normal(size=3_000))
    frame = frame.with_columns(x=1e9 * pl.col("b") + 3 * pl.col("z") + rng.normal(size=3_000))
    found = scanned(frame, [ADJUSTED], arm="arm", **roles)
    parts = frame.partition_by("arm", *roles.values(), as_dict=True)
    assert len(found.cells[0]) == len(parts) == 32
    for (arm, *labels), part in parts.items():
        place = tuple(zip(map(Dimension._make, roles.items()), map(str, labels), strict=True))
        mean, comoment = found.cells[0][Group(str(arm), place)].moments()
        rows = part.select("x", "z").to_numpy()
        np.testing.assert_allclose(mean, rows.mean(axis=0), rtol=1e-9)
        np.testing.assert_allclose(comoment, np.cov(rows.T) * (len(rows) - 1), rtol=1e-5)


def test_matched_pairs_take_one_pass(scanner, passes, monkeypatch):
    monkeypatch.setattr(threads, "BATCH_ROWS", 2**21)
    n = 70_000 if scanner == "compiled" else 3_000
    x, z = np.random.default_rng(13).lognormal(size=(2, n))
    columns = {"arm": np.arange(n) % 2, "pair": np.arange(n) // 2, "x": x, "z": z}
    found = scanned(columns, [ADJUSTED], arm="arm", stratum="pair")
    assert (len(passes), len(found.units)) == (1, n)
    last = Group("1", ((Dimension("stratum", "pair"), str(n // 2 - 1)),))
    assert found.cells[0][last].moments()[0] == pytest.approx([x[-1], z[-1]])


def test_distinct_gives_each_tuple_once_in_order(scanner):
    rows = np.random.default_rng(11).integers(100, 104, (300, 2)).astype(float)
    cells = scanned({"x": rows[:, 0], "y": rows[:, 1]}, [RATIO], distinct=True).cells[0][ALL]
    tuples, counts = np.unique(rows, axis=0, return_counts=True)
    assert (cells.mean.tolist(), cells.count.tolist()) == (tuples.tolist(), counts.tolist())


def test_too_many_distinct_values_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "DISTINCT_VALUES", limits.Limit(3, "values", ""))
    assert scanned({"x": [1.0, 2, 3, 3]}, distinct=True).cells[0][ALL].n == 4
    with pytest.raises(LimitError):
        scanned({"x": [1.0, 2, 3, 4]}, distinct=True)


@pytest.mark.parametrize("scanner", ["numpy", "compiled"], indirect=True)
def test_the_same_rows_give_the_same_bits_on_any_number_of_threads(scanner, monkeypatch):
    rng = np.random.default_rng(12)
    columns = orders(rng, 300_000) | {"arm": rng.integers(0, 3, 300_000)}
    monkeypatch.setattr(threads, "BATCH_ROWS", 2**13)
    runs = []
    for count in [1, 2, 5]:
        monkeypatch.setattr(pl, "thread_pool_size", lambda count=count: count)
        runs.append(scanned(columns, [X, RATIO], arm="arm").cells)
    for run in runs[1:]:
        for ours, first in zip(run, runs[0], strict=True):
            for group in first:
                assert_same(ours[group], first[group], 0)


def test_few_bins_give_the_same_bits_on_every_run():
    rng = np.random.default_rng(13)
    columns = {"x": rng.uniform(-1, 1, 20_000).round() * rng.uniform(1, 1.1, 20_000)}
    assert len({scanned(columns).cells[0][ALL].mean.tobytes() for _ in range(10)}) == 1


def test_labels_that_an_engine_fails_to_look_up_are_refused(monkeypatch):
    use("query", monkeypatch)
    real = query.with_looked_up

    def padded(rows, key, tables, *rest):
        if "arm_code" in tables:
            tables = {"arm_code": {f"{k} ": code for k, code in tables["arm_code"].items()}}
        return real(rows, key, tables, *rest)

    monkeypatch.setattr(query, "with_looked_up", padded)
    with pytest.raises(DataError, match="does not find rows by the labels"):
        scanned({"arm": ["a", "b"] * 50, "x": 1e9 + np.arange(100.0)}, arm="arm")
