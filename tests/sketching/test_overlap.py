"""Shards that share units are not merged."""

import hashlib
from uuid import UUID

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import DataError

FORMS = {
    "integers": pl.col("user"),
    "multiples of ten": pl.col("user") * 10,
    "addresses": pl.format("u{}@example.org", "user"),
    "hexadecimal": pl.col("user").map_elements(lambda i: f"{i * 7919:x}", pl.String),
}


def rows(start, stop):
    user = np.arange(start, stop)
    x = np.random.default_rng(start).random(len(user))
    return pl.DataFrame({"user": user, "arm": np.where(user % 3, "old", "new"), "x": x})


def shard(start, stop, form=FORMS["integers"], **options):
    options = {"unit": "user"} | options
    return finetti.sketch(rows(start, stop).with_columns(user=form), metrics="x", **options)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("n", [30, 20_000])
def test_days_that_share_a_tenth_of_their_users_are_refused(form, n):
    first = shard(0, n, form)
    assert sum(finetti.sketch([first, shard(n, 2 * n, form)]).units.values()) == 2 * n
    with pytest.raises(DataError, match="item 1 and item 2 share units"):
        finetti.compare([first, shard(n - n // 10, 2 * n, form)], control="old")


def test_the_excess_is_estimated_and_a_stray_user_is_let_by():
    with pytest.raises(DataError, match=r"about (2[7-9]|3\d|40)% too many"):
        finetti.sketch([shard(0, 20_000), shard(10_000, 30_000)])
    assert finetti.sketch([shard(0, 200), shard(199, 400)]).rows.used == 401


def test_clusters_are_what_must_differ():
    with pytest.raises(DataError, match="share units"):
        finetti.sketch([shard(a, a + 90, unit=None, cluster="user") for a in (0, 45)])


def test_a_saved_merge_remembers_all_its_shards(tmp_path):
    finetti.sketch([shard(0, 9000), shard(9000, 9500)], output=(path := tmp_path / "a.sketch"))
    assert finetti.sketch(path).id_samples == shard(0, 9500).id_samples
    with pytest.raises(DataError, match=r"a\.sketch and item 2 share units"):
        finetti.sketch([path, shard(8000, 12_000)])


def test_experiments_may_share_users_but_their_shards_may_not():
    both = finetti.sketch([shard(0, 90, name="spring"), shard(1, 91, name="autumn")])
    assert finetti.sketch([both, shard(90, 180, name="spring")]).rows.used == 270
    with pytest.raises(DataError, match="share units"):
        finetti.sketch([both, finetti.sketch(shard(60, 150), name="autumn")])


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Float64, pl.String, pl.Decimal(18, 2)])
def test_the_sample_is_the_one_that_the_format_states(dtype):
    def mark(text):
        shared = max(k for k in range(10) if text.endswith("648205937"[9 - k :]))
        return f"{9 - shared}{hashlib.sha256(text.encode()).hexdigest()[:11]}"

    expected = tuple(sorted(mark(str(user)) for user in range(60_000))[:512])
    assert shard(0, 60_000, pl.col("user").cast(dtype)).id_samples == {"": expected}


def test_a_uuid_is_the_same_as_bytes_and_as_text():
    ids = [UUID(int=10**30 * i) for i in range(9)]
    text, raw = (pl.Series(each) for each in (list(map(str, ids)), [u.bytes for u in ids]))
    assert shard(0, 9, text).id_samples == shard(0, 9, raw).id_samples
