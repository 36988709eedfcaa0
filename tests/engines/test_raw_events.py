import pytest

from tests.raw_shop import assert_as_by_hand

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("seed", [100, 105])
def test_an_experiment_file_gives_what_loops_give(engine, seed):
    assert_as_by_hand(seed, engine.load)
