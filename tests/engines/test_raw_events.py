import pytest

from finetti.errors import DataError
from tests.raw_shop import assert_as_by_hand

pytestmark = pytest.mark.engine

# These may stop with the engine's error, but must never give another answer.
REFUSED = {
    "sqlite": "Before 3.42, it cannot add seconds to a time.",
    "clickhouse": "It loses columns of a ratio's query over several joins.",
}


@pytest.mark.parametrize("seed", [100, 105])
def test_an_experiment_file_gives_what_loops_give(engine, seed, request):
    if reason := REFUSED.get(request.node.callspec.params["engine"]):
        request.applymarker(pytest.mark.xfail(raises=DataError, reason=reason))
    assert_as_by_hand(seed, engine.load)
