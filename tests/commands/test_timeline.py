import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import DataError, LimitError, OptionError
from finetti.sketching.prepare.totalling import diary, totals
from tests.daily_shop import assert_days_are_until, assert_same, random_options, random_tables, shop
from tests.raw_shop import LAUNCH


@pytest.fixture(params=["small", "large"])
def route(request, monkeypatch):
    """Large tables are totalled in another way."""
    if request.param == "large":
        monkeypatch.setattr(totals, "ROSTER_ROWS", 0)
        monkeypatch.setattr(diary, "BYTES_A_UNIT", 40)  # Enough for only some of the fields.


@pytest.mark.parametrize("seed", range(4))
def test_each_day_is_compare_until_that_day(route, seed):
    seen, joined = shop(seed)
    assert_days_are_until(seen, every=2, **joined, **random_options(seed))


@pytest.mark.parametrize("unit", [{}, {"unit": "user"}, {"cluster": "town"}])
def test_rows_with_times_need_no_events(route, unit):
    seen, *_ = random_tables(3)
    seen = seen if unit else seen.unique("user", maintain_order=True)
    metrics = ["before", "median(before)"]
    assert_days_are_until(
        seen, every=2, control="a", metrics=metrics, cap="p80", **unit, time="exposed_at"
    )


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_unix_times_and_text_ids_give_the_same_days(route, unit):
    def recast(table):
        return table.with_columns(pl.col(pl.Datetime).dt.epoch(unit), pl.col("user").cast(str))

    options = {"metrics": "amount", "window": "2d"}
    seen, joined = shop(1)
    expected = finetti.compare(seen, daily=True, **joined, **options)
    seen, joined = shop(1, lambda table: recast(table.cast({pl.Date: pl.Datetime("us")})))
    found = finetti.compare(seen, daily=True, **joined, **options)
    assert_same(found.timeline, expected.timeline)
    assert_same(found.since_exposure, expected.since_exposure)


def test_each_span_after_exposure_is_compare_with_that_window(route):
    seen, joined = shop(3)
    metrics = ["amount", "any(orders)", "amount/orders", "median(visits.latency)"]
    options = joined | {"metrics": metrics, "cap": "p95", "adjust": "before"}
    spans = finetti.compare(seen, daily=True, **options).since_exposure
    assert sorted({(e.from_day, e.to_day) for e in spans}) == [(0, 1), (1, 2), (2, 4)]
    for first, last in (0, 1), (2, 4):
        expected = finetti.compare(seen, window=f"{first}d..{last}d", **options).effects
        own = [effect for effect in spans if effect.from_day == first]
        assert_same(own, expected, "from_day", "to_day", "discovery")


def visits(lift, days=20, users=6000):
    """Daily counts of visits, whose rate in the new arm is lifted by a function of the age."""
    rng = np.random.default_rng(0)
    start, is_new = rng.integers(6, size=users), np.arange(users) % 2
    user, day = np.divmod(np.arange(users * days), days)
    age = day - start[user]
    counts = rng.poisson((age >= 0) * 0.4 * (1 + is_new[user] * lift(age)))
    dates = np.datetime64("2026-03-01") + np.arange(days)
    seen = pl.DataFrame({"user": np.arange(users), "arm": is_new, "exposed_at": dates[start]})
    events = pl.DataFrame({"user": user, "date": dates[day], "visits": counts})
    return seen, {"unit": "user", "events": events.filter(counts > 0), "metrics": "visits"}


@pytest.mark.parametrize(
    ("early", "late", "change"),
    [
        (0.3, 0.3, None),
        (0.3, 0.05, "fading"),
        (-0.3, -0.05, "fading"),
        (0.05, 0.3, "growing"),
        (0.2, -0.2, "reversing"),
    ],
)
def test_a_clear_trend_is_named_beside_the_verdict(early, late, change):
    seen, options = visits(lambda age: np.where(age < 7, early, late))
    result = finetti.compare(seen, daily=True, **options)
    (trend,) = result.trends
    assert (trend.change, trend.days) == (change, 7)
    assert (trend.early.median, trend.late.median) == pytest.approx((early, late), abs=0.06)
    assert str(result).count(f"clearly {change}") == bool(change)


def test_intervals_follow_the_stopping_rule_and_the_readout_says_which():
    seen, options = visits(lambda age: 0.1, days=8, users=600)
    fixed = finetti.compare(seen, daily=True, **options)
    for rule in {"sequential": True}, {"planned_units": 1200}:
        result = finetti.compare(seen, daily=True, **options, **rule)
        for own, plain in zip(result.timeline, fixed.timeline, strict=True):
            assert own.lift.lower < plain.lift.lower < plain.lift.upper < own.lift.upper
        assert "on all days at once" in " ".join(str(result).split())
    assert "holds for one look" in " ".join(str(fixed).split())


def test_every_form_of_the_result_has_the_timeline():
    seen, options = visits(lambda age: 0.1, days=8, users=600)
    result = finetti.compare(seen, daily=True, **options)
    record = json.loads(json.dumps(result.to_dict()))
    assert [row.pop("date") for row in record["timeline"]] == [f"2026-03-0{d}" for d in range(1, 9)]
    assert record["timeline"][-1] == record["effects"][0]
    assert record["settings"]["daily"] is True
    assert result.to_csv().splitlines()[1].startswith("2026-03-01,visits,")
    assert all("2026-03-05" in text for text in (str(result), result.to_markdown()))
    assert "The effect up to each day" in result.to_html()
    line = finetti.plots.timeline(result.timeline).lines[0]
    assert list(line.get_ydata()) == [effect.lift.median for effect in result.timeline]
    with pytest.raises(DataError, match="need --daily"):
        finetti.plots.timeline(finetti.compare(seen, **options).timeline)


def test_a_last_day_that_closes_more_windows_than_the_result_is_explained():
    seen, options = visits(lambda age: 0.1, days=8, users=600)
    for until, is_noted in (None, True), ("2026-03-08", False):
        result = finetti.compare(seen, daily=True, window="4d", until=until, **options)
        assert (result.timeline[-1].n != result.effects[0].n) == is_noted
        assert ("last_day_whole" in [note.code for note in result.notes]) == is_noted


def test_one_stray_time_is_refused_with_the_way_round_it():
    seen, joined = shop(1)
    stray = pl.when(pl.col("user") == 0).then(LAUNCH + timedelta(days=9000))
    seen = seen.with_columns(exposed_at=stray.otherwise("exposed_at"))
    with pytest.raises(LimitError, match=r"to 2050-10-21 has more than 400 days.*--until"):
        finetti.compare(seen, metrics="amount", daily=True, **joined)
    result = finetti.compare(seen, metrics="amount", daily=True, until="2026-03-03", **joined)
    assert result.timeline[-1].date == "2026-03-03"


@pytest.mark.parametrize("command", ["predict", "decide", "plan", "borrow", "portfolio"])
def test_commands_with_no_timeline_refuse_it(command):
    with pytest.raises(OptionError, match="--daily has no effect"):
        getattr(finetti, command)({"a": [1, 2], "b": [2, 3]}, daily=True)


def test_data_with_no_times_are_refused():
    rows = {"arm": [0, 0, 1, 1], "x": [1, 2, 3, 5]}
    with pytest.raises(OptionError, match=r"--daily needs the time .* --time"):
        finetti.compare(rows, metrics="x", daily=True)
    with pytest.raises(OptionError, match="--daily needs the rows"):
        finetti.compare(finetti.sketch(rows, metrics="x"), daily=True)
