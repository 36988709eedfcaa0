"""Options together, through every command. FINETTI_CROSSINGS=1000 runs that many seeds."""

import os
import re

import pytest

import finetti
from tests.crossing import figures, findings, random_call, twins

CALLS = {seed: random_call(seed) for seed in range(int(os.environ.get("FINETTI_CROSSINGS", "40")))}
# What data with an awkward corner may truly be unable to answer.
UNANSWERABLE = (
    "needs two arms|is not an arm|no other control group|No action can be valued|was left out"
    "|no variation|only one unit|the same sketch|For a running test"
)
# These leave a result as it is where a covariate explains nothing, or the split is as assumed.
MAY_BE_IDLE = {"adjust", "lookback", "split"}

pytestmark = pytest.mark.filterwarnings("error")


def seeds(*commands, corner=True):
    return [
        seed
        for seed, call in CALLS.items()
        if (not commands or call.command in commands) and (corner or call.corner is None)
    ]


def answer(call, folder):
    try:
        return call.run(folder)
    except finetti.FinettiError as error:
        if call.corner is None or not re.search(UNANSWERABLE, str(error)):
            raise
        return None


@pytest.mark.parametrize("seed", seeds())
def test_an_allowed_call_gives_every_form_of_output(seed, tmp_path):
    if (result := answer(call := CALLS[seed], tmp_path)) is not None:
        assert findings(call, result)


@pytest.mark.parametrize("seed", seeds("compare", "describe", "portfolio", corner=False))
def test_each_option_changes_the_result(seed, tmp_path):
    found = findings(call := CALLS[seed], call.run(tmp_path))
    for option in call.chosen.keys() - MAY_BE_IDLE:
        assert findings(call, call.without(option).run(tmp_path)) != found, option


@pytest.mark.parametrize("seed", seeds("compare", "describe", "portfolio"))
def test_other_ways_to_ask_give_the_same_figures(seed, tmp_path):
    call = CALLS[seed].without("method")
    if (result := answer(call, tmp_path)) is None:
        return
    for name, twin, fields in twins(call):
        if (other := answer(twin, tmp_path)) is not None:
            expected = pytest.approx(figures(result, fields), rel=1e-3, abs=1e-5)
            assert figures(other, fields) == expected, name
