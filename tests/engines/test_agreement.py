"""Every engine gives the answer that the same rows give in memory."""

from datetime import datetime, timedelta

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import DataError, LimitError

pytestmark = pytest.mark.engine

N = 3_000
ODD = "net; \"x\" 'y' %s é"


def simulated_rows():
    rng = np.random.default_rng(0)
    user = rng.integers(N // 3, size=N)
    school = user % 40
    orders = rng.poisson(1.0, N)
    revenue = orders * rng.lognormal(3 + school / 40, 1)
    gaps = rng.choice([0, 1, 2], N, p=[0.9, 0.05, 0.05])
    return pl.DataFrame(
        {
            "variant": np.where(school % 2, "new", "control"),
            "coded": school % 2,
            "flag": school % 2 == 1,
            "untidy": np.array(["control", "new", "Control ", "it's 100%", ""])[user % 5],
            "wave": np.array(["control", "new", "may", "june"])[user % 4],
            "who": [f"u{number}" for number in user],
            "school": school,
            "country": pl.Series(np.array(["de", "fr", "?"])[user % 3]).replace("?", None),
            "revenue": revenue,
            "before": revenue * rng.lognormal(0, 0.5, N),
            "orders": orders.astype(np.int32),
            "people": rng.integers(0, 5, N),
            "bought": orders > 0,
            "price": pl.Series(revenue.round(2)).cast(pl.Decimal(12, 2)),
            "rating": rng.integers(1, 6, N).astype(np.int16),
            "gappy": pl.Series(np.where(gaps == 1, np.nan, revenue)).scatter(
                np.flatnonzero(gaps == 2), None
            ),
            "offset": 1e9 + rng.choice([-1.0, 0.0, 1.0], N),
            "huge": 4 * 10**18 + orders,
            "tiny": 1e-12 * rng.exponential(size=N),
            "broken": np.where(np.arange(N) == 7, np.inf, 1.0),
            ODD: rng.normal(-10, 3, N).astype(np.float32),
            "cart.total": revenue,
            "ramped": np.where(user % 10 < np.where(user < 500, 1, 5), "new", "control"),
            "joined": [datetime(2026, 1, 1) + timedelta(minutes=6 * int(u)) for u in user],
            "at": [
                datetime(2026, 1, 1) + timedelta(hours=int(h)) for h in rng.integers(99, size=N)
            ],
        }
    )


ROWS = simulated_rows()


@pytest.fixture(scope="module")
def table(engine):
    return engine.load(ROWS)


def assert_agree(found, expected, path="result"):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected.keys() - {"settings", "message", "reason"}:
            assert_agree(found[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_agree(*pair, f"{path}[{place}]")
    elif isinstance(expected, float):
        is_chance = path.rpartition(".")[2].startswith("p_")
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-6 if is_chance else 1e-24), path
    else:
        assert found == expected, path


def assert_same_answer(command, table, **options):
    options = {"arm": "variant", **options}
    # MySQL keeps a Boolean as a small integer.
    is_coded = nw.from_native(table).collect_schema()["flag"] != nw.Boolean
    rows = ROWS.cast({pl.Boolean: pl.Int8}) if is_coded else ROWS
    assert_agree(command(table, **options).to_dict(), command(rows, **options).to_dict())


COMPARISONS = {
    "types": {"metrics": ["revenue", "orders", "bought", "price", "tiny", ODD, "any(price)"]},
    "offsets": {"metrics": ["offset", "huge"], "arm": "coded"},
    "gaps dropped": {"metrics": ["gappy", "gappy/orders", "p90(gappy)"], "missing": "drop"},
    "gaps as zeros": {"metrics": ["gappy"], "missing": "zero", "arm": "flag"},
    "segments": {"metrics": ["revenue", "offset", "revenue/orders"], "by": "country"},
    "spellings": {"metrics": ["revenue", "p90(revenue)"], "arm": "untidy"},
    "counts": {"metrics": ["revenue", "p50(rating)"], "count": "people"},
    "covariates": {"metrics": ["revenue"], "adjust": "before"},
    "categories": {"metrics": ["share(country)"], "missing": "drop"},
    "quantiles": {"metrics": ["p90(price)", f"p10({ODD})"], "by": "country"},
    "units": {"metrics": ["gappy", "any(orders)", "p50(price)"], "unit": "who", "missing": "drop"},
    "units in two arms": {"metrics": ["revenue/orders"], "unit": "who", "arm": "bought"},
    "clusters": {"metrics": ["revenue", "p90(revenue)"], "cluster": "school", "by": "country"},
    "caps": {"metrics": ["revenue", "revenue/orders"], "cap": "p99"},
    "strata": {"metrics": ["revenue/orders", "p90(revenue)"], "strata": ["rating", "country"]},
    "ramp": {
        "metrics": ["revenue", "p90(revenue)"],
        "arm": "ramped",
        "time": "joined",
        "cluster": "who",
        "by": "country",
    },
    "ramp by number": {
        "metrics": ["revenue"],
        "arm": "ramped",
        "time": "school",
        "count": "people",
    },
    "resampling": {"metrics": ["rating"], "method": "bootstrap", "draws": 200, "seed": 0},
}


@pytest.mark.parametrize("options", COMPARISONS.values(), ids=COMPARISONS)
def test_comparisons_agree(table, options):
    assert_same_answer(finetti.compare, table, **options)


COMMANDS = {
    "describe": {"metrics": ["revenue", "p90(revenue)"]},
    "borrow": {"metrics": ["revenue"], "arm": "wave", "treatment": "new", "pool": ["may", "june"]},
    "predict": {"metrics": ["revenue"], "population": 10_000, "seed": 0},
    "decide": {"metrics": ["revenue"], "population": 10_000, "seed": 0},
    "plan": {"metrics": ["bought"], "seed": 0},
    "check": {"metrics": ["rating"], "runs": 100, "seed": 0},
}


@pytest.mark.parametrize(("name", "options"), COMMANDS.items(), ids=COMMANDS)
def test_other_commands_agree(table, name, options):
    assert_same_answer(getattr(finetti, name), table, **options)


def test_a_sketch_made_in_the_engine_serves_later(table, tmp_path):
    options = {"arm": "variant", "metrics": ["revenue", "p50(rating)"], "time": "joined"}
    finetti.sketch(table, output=tmp_path / "saved.sketch", **options)
    found = finetti.compare(tmp_path / "saved.sketch").to_dict()
    assert_agree(found["effects"], finetti.compare(ROWS, **options).to_dict()["effects"])


def test_many_segments_are_looked_up(table):
    assert_same_answer(finetti.compare, table, metrics=["offset"], by="school", arm="bought")


def test_many_segments_have_their_own_fits_and_windows(engine, monkeypatch):
    monkeypatch.setattr("finetti.sketching.scan.rank_query.SMALL_GROUP", 10)
    rows = ROWS.with_columns(town=pl.format("town {}", (pl.col("school") // 2).replace(0, None)))
    options = {"arm": "variant", "by": "town", "metrics": ["revenue/orders", "p90(revenue)"]}
    found = finetti.compare(engine.load(rows), **options)
    assert_agree(found.to_dict(), finetti.compare(rows, **options).to_dict())


def test_the_answer_is_that_of_plain_arithmetic(table):
    mean, quantile = finetti.compare(
        table, arm="variant", metrics=["offset", "p90(revenue)"]
    ).effects
    new = ROWS.filter(variant="new")
    assert mean.n == len(new)
    assert mean.observed - 1e9 == pytest.approx((new["offset"] - 1e9).mean(), abs=1e-6)
    assert quantile.observed == np.quantile(new["revenue"], 0.9, method="inverted_cdf")


def test_narrowing_passes_agree(table, monkeypatch):
    monkeypatch.setattr("finetti.sketching.scan.rank_query.ROWS_TO_SORT", 10)
    monkeypatch.setattr("finetti.sketching.scan.rank_query.SMALL_GROUP", 500)
    assert_same_answer(
        finetti.compare, table, metrics=["p90(revenue)", "price"], cap="p90", by="country"
    )


def test_events_are_joined_in_the_engine(engine):
    exposures = ROWS.select("who", "variant", "at").unique("who", maintain_order=True).head(900)
    events = ROWS.filter("bought").select("who", "at", "price")
    options = {"arm": "variant", "unit": "who", "time": "at", "metrics": ["price", "any(price)"]}
    found = finetti.compare(engine.load(exposures), events=engine.load(events), **options)
    assert_agree(found.to_dict(), finetti.compare(exposures, events=events, **options).to_dict())
    assert len(found.rows.left_out) >= 2


@pytest.mark.parametrize(
    ("metric", "words"),
    [("gappy", "--missing"), ("broken", "infinite"), ("revnue", "revenue"), ("country", "country")],
)
def test_bad_values_are_refused(table, metric, words):
    with pytest.raises(DataError, match=words):
        finetti.compare(table, arm="variant", metrics=[metric])


def test_a_dotted_name_works_or_on_spark_says_what_to_do(table):
    if type(table).__module__.startswith("pyspark"):
        with pytest.raises(DataError, match="withColumnRenamed"):
            finetti.compare(table, arm="variant", metrics=["cart.total"])
    else:
        assert_same_answer(finetti.compare, table, metrics=["cart.total"])


def test_an_id_is_refused_as_the_arm(table):
    with pytest.raises(LimitError, match="arms"):
        finetti.compare(table, arm="who", metrics=["revenue"])
