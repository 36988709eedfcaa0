import pytest

import finetti
from finetti.errors import DataError
from tests.daily_shop import assert_same, random_tables

pytestmark = pytest.mark.engine

ORDERS = {"revenue": "amount", "bought": {"value": "any(orders)", "window": "2d"}}


def timelines(seen, orders):
    options = {"unit": "user", "control": "a", "metrics": ORDERS, "cap": 60, "until": "2026-03-03"}
    return finetti.compare(seen, events={"orders": orders}, daily=True, **options)


def test_a_timeline_in_an_engine_is_the_local_one(engine, request):
    if request.node.callspec.params["engine"] == "sqlite":
        reason = "Before 3.42, it cannot add seconds to a time."
        request.applymarker(pytest.mark.xfail(raises=DataError, reason=reason))
    seen, orders, _ = random_tables(3)
    seen = seen.unique("user", maintain_order=True)
    found, local = timelines(engine.load(seen), engine.load(orders)), timelines(seen, orders)
    assert len(local.timeline) > 6
    assert len(local.sample_ratio.phases) == 2
    assert_same(found.timeline, local.timeline)
    assert_same(found.since_exposure, local.since_exposure)
