import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti.errors import OptionError
from finetti.spec.guardrail import Guardrail, parse_guardrail
from finetti.spec.inference import VerdictSpec
from finetti.spec.values import parse_fraction


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("latency<+2%", Guardrail("latency", 0.02, upper=True)),
        (" revenue / orders >= - 1.5 % ", Guardrail("revenue / orders", -0.015, False, False)),
        ("p90(latency)≤.5%", Guardrail("p90(latency)", 0.005, True, False)),
        ("revenue>−1%", Guardrail("revenue", -0.01, upper=False)),
        ("age>65<+2%", Guardrail("age>65", 0.02, upper=True)),
        ("errors<=0", Guardrail("errors", 0.0, True, False)),
    ],
)
def test_reads_what_people_type(text, expected):
    assert parse_guardrail(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "latency",
        "<2%",
        "latency<",
        "latency=2%",
        "latency<<2%",
        "latency<>2%",
        "latency=<2%",
        "latency<nan%",
        "latency<1e999%",
        "latency<2%%",
        "latency<2,5%",
        "latency<+-2%",
        "x<٢%",
        "x>-1%<2%",
        "-1%<x<2%",
        "a<1%,b<2%",
    ],
)
def test_refuses_what_is_no_bound(text):
    with pytest.raises(OptionError, match="--guardrail"):
        parse_guardrail(text)


@pytest.mark.parametrize("text", ["latency<200", "latency<+0.02"])
def test_a_level_is_never_taken_for_a_lift(text):
    with pytest.raises(OptionError, match="no % sign"):
        parse_guardrail(text)


def test_one_or_several():
    assert VerdictSpec().guardrails == ()
    assert VerdictSpec(guardrails=["a<1%", "a < +1%"]).guardrails == (parse_guardrail("a<1%"),)
    with pytest.raises(OptionError):
        VerdictSpec(guardrails=5)


def test_a_bare_lift_of_one_or_more_is_ambiguous():
    assert parse_fraction("200%", "--lift") == 2
    with pytest.raises(OptionError, match="2% or 200%"):
        parse_fraction(2, "--lift")


PIECES = st.sampled_from([*"<>=≤≥+-−%. e0129x/(\n", "1e308", "1e-320", "9" * 20, "nan", "inf"])


@given(st.text() | st.lists(PIECES, max_size=9).map("".join))
def test_any_text_is_read_or_refused(text):
    for attempt in (text, f"x<{text}%"):
        try:
            guardrail = parse_guardrail(attempt)
        except OptionError:
            continue
        again = parse_guardrail(str(guardrail))
        assert math.isclose(again.bound, guardrail.bound, rel_tol=1e-9, abs_tol=1e-300)
        assert (again.metric, again.upper, again.strict) == (
            guardrail.metric,
            guardrail.upper,
            guardrail.strict,
        )
