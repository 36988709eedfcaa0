import pytest

import finetti
from tests.daily_shop import assert_same, random_tables

pytestmark = pytest.mark.engine


def timelines(seen, orders):
    options = {"unit": "user", "control": "a", "metrics": "amount", "until": "2026-03-03"}
    return finetti.compare(seen, events={"orders": orders}, daily=True, **options)


def test_a_timeline_of_a_ramp_in_an_engine_is_the_local_one(engine):
    seen, orders, _ = random_tables(6, users=400, days=3)
    seen, orders = seen.unique("user", maintain_order=True), orders.head(500)
    local = timelines(seen, orders)
    assert (len(local.timeline), len(local.since_exposure)) == (3, 2)
    assert len(local.sample_ratio.phases) > 1
    found = timelines(engine.load(seen), engine.load(orders))
    assert_same(found.timeline, local.timeline)
    assert_same(found.since_exposure, local.since_exposure)
