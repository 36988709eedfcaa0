import re

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.cli import main
from finetti.report import numbers
from tests.report import cases


@pytest.fixture(scope="module")
def twenty():
    return cases.many_arms(by="country")


def flowed(result):
    return " ".join(str(result).split())


def row(text, label):
    """The cells of the first line that starts with ``label``, and those of the line below."""
    lines = text.splitlines()
    at = next(at for at, line in enumerate(lines) if line.startswith(f"{label}  "))
    return [re.split(r"\s{2,}", line)[1:] for line in lines[at : at + 2]]


def test_twenty_metrics_and_five_arms_fit_70_lines_with_every_lift(twenty):
    text = str(twenty)
    assert len(text.splitlines()) <= 70 and max(map(len, text.splitlines())) <= 80
    for effect in (e for e in twenty.effects if e.segment is None):
        lift, interval = (cells["abcd".index(effect.arm)] for cells in row(text, effect.metric))
        mark = {"win": "win ", "loss": "LOSS ", None: ""}[effect.discovery]
        assert lift == mark + numbers.median(effect.lift, numbers.lift)
        ends = [float(end) / 100 for end in interval.split("..")]
        assert ends == pytest.approx([effect.lift.lower, effect.lift.upper], abs=0.005)


def test_the_verdict_names_the_winners_losses_and_what_broke(twenty):
    assert str(twenty).startswith("Ship b, but it harms refunds\n")
    loss = f"b loses on refunds ({twenty['refunds', 'b'].lift.median:+.1%})"
    assert loss in twenty.verdict.reason
    assert "Ruled out: a breaks latency<+10%; d breaks errors<+10%." in twenty.verdict.reason
    assert 'class="lead warning"' in cases.many_arms(4).to_html()


def test_an_undecided_verdict_features_no_arm_that_is_ruled_out():
    text = flowed(cases.many_arms(4, min_lift="20%"))
    assert text.startswith("Undecided") and "Best estimate: b changes" in text
    assert "a breaks latency<+10%" in text


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"command": finetti.predict, "population": 1000},
        {"command": finetti.decide, "population": 1000},
    ],
)
def test_each_guardrail_has_a_status_in_each_arm(options):
    latency, errors = row(str(cases.many_arms(4, **options)), "latency<+10%")
    assert [cell.split()[0] for cell in latency] == ["BROKEN", "kept", "kept", "kept"]
    assert [cell.split()[0] for cell in errors] == ["kept", "kept", "kept", "BROKEN"]


def test_the_verdict_gives_the_actual_chance():
    result = cases.ihga(lower_is_better="hospitalizations")
    assert (
        f"chance {result.effects[0].p_better:.1%}; a verdict needs 97.5%" in result.verdict.reason
    )


def test_a_segment_that_stands_out_is_lifted_under_its_column(twenty):
    assert re.search(r"Standing out by country .*\n-.*\nJP +revenue +d ", str(twenty))


def test_passed_checks_take_one_line(twenty):
    (line,) = (line for line in str(twenty).splitlines() if re.match("Checks|Split|Rows", line))
    assert "Passed" in line and "25,000 rows read, all used." in line


def test_details_print_every_table_below_the_scorecard(twenty, tmp_path, capsys):
    whole = str(twenty.with_details())
    assert whole.startswith(str(twenty).partition("--details")[0])
    assert (whole.count("Expected loss"), str(twenty).count("Expected loss")) == (20, 0)
    finetti.datasets.shop(500).write_csv(path := tmp_path / "a.csv")
    options = {"arm": "variant", "control": "old", "metrics": ["revenue", "orders"]}
    result = finetti.compare(path, **options, details=True)
    flags = ["--arm=variant", "--control=old", "--metric=revenue", "--metric=orders", "--details"]
    assert main(["compare", str(path), *flags]) == 0
    assert capsys.readouterr().out == f"{result}\n" and "Expected loss" in result.to_markdown()
    assert main(["compare", str(path), *flags, "--json"]) == 2


def test_each_row_of_a_page_links_to_its_fold():
    page = cases.many_arms(5).to_html()
    links = dict(re.findall(r'<a href="#(.*?)">(.*?)</a>', page))
    folds = re.findall(r'(?s)<summary><strong>(.*?)</strong>.*?<div id="(.*?)"', page)
    assert len(links) == 5 and links == {anchor: name for name, anchor in folds}
    texts = re.findall(r'alt="(.*?)"', page)
    assert len(set(texts)) == len(texts) == 5


def test_a_warning_reaches_the_scorecard_and_is_said_once():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"arm": [0, 1] * 30, "x": rng.random(60), "y": rng.random(60)})
    for metrics in (["p99(y)"], ["p99(y)", "x"], ["x", "p99(y)"]):
        result = finetti.compare(table, arm="arm", metrics=metrics)
        assert flowed(result).count("too few values") == 1
        assert flowed(result.with_details()).count("too few values") == 1


def test_a_lift_is_called_adjusted_only_if_it_is():
    rng, arm = np.random.default_rng(0), np.resize([0, 1], 2000)
    pre = rng.normal(10, 1, 2000)
    table = pl.DataFrame(
        {"arm": arm, "y": pre + rng.normal(size=2000), "pre": pre, "leak": pre + arm}
    )
    sound, leaky = (flowed(finetti.compare(table, metrics="y", adjust=c)) for c in ("pre", "leak"))
    assert "an adjusted lift of" in sound and "Adjusted lift" in sound
    assert "is set aside" in leaky and "djust" not in leaky


def test_observed_values_reconcile_and_rows_say_their_units():
    text = str(finetti.compare({"control": [50.89, 1050.89], "new": [1.0, 900.0]}, metrics="y"))
    assert " 550.89" in text
    assert "16 rows read, all used, for 572 units" in flowed(cases.ihga())


def test_decide_states_its_stakes_and_names_one_winner():
    result = cases.many_arms(
        4, guardrails=[], command=finetti.decide, population=1000, periods=3, value=2, cost={"a": 9}
    )
    best, text = result.actions[4], flowed(result)
    assert (result.verdict.arm, result.best) == ("a", "d") and "Ship" not in text
    assert "revenue at 2 apiece, after costs, for 1,000 units in each of 3 periods" in text
    difference = cases.many_arms(4, guardrails=[])["revenue", "d"].difference
    ends = [6000 * difference.lower, 6000 * difference.upper]
    assert [best.gain.lower, best.gain.upper] == pytest.approx(ends)
    assert f"(95% interval {numbers.interval(best.gain, numbers.signed)})" in text


def test_predict_gives_one_figure_for_the_change():
    result = finetti.predict(cases.whale(), population=1_000_000)
    change, text = round(result.predictions[0].expected_difference), str(result)
    old, new = (int(cells[0].replace(",", "")) for cells in row(text, "old"))
    assert text.count(f"{change:+,}") == 2 and abs(new - old - change) <= 1


def test_a_plan_headlines_the_metric_that_needs_longest():
    result = finetti.plan(
        finetti.datasets.shop(5000), metrics=["latency", "revenue"], lift="20%", runs=200, seed=0
    )
    quick, slow = result.sizes
    assert quick.units < slow.units
    assert str(result).startswith(f"{slow.units:,} units detect a lift of +20.0% in revenue")


def test_an_open_guardrail_says_what_it_needs():
    result = cases.many_arms(4, guardrails="errors<+7%", sequential=True)
    likely = [g for g in result.verdict.guardrails if g.status == "open" and g.chance > 0.9]
    assert str(result).partition("errors<+7%  ")[2].count("needs 99.9") == len(likely) > 0


def test_a_best_action_names_its_harm_though_the_verdict_is_for_another_arm():
    costs = {"a": 9, "d": 9}
    result = cases.many_arms(4, guardrails=[], command=finetti.decide, population=1000, cost=costs)
    assert str(result).startswith("Best action: b, but it harms refunds\n")
    assert "b loses on refunds (+" in flowed(result) and result.verdict.arm == "a"


def test_a_portfolio_names_shipped_arms_that_do_harm():
    rng, arm = np.random.default_rng(0), np.resize([0, 1], 4000)
    test = np.repeat(["x", "y"], 2000)
    gain, other = rng.normal(10 + arm), rng.normal(10 - arm * (test == "y"))
    table = pl.DataFrame({"test": test, "arm": arm, "gain": gain, "other": other})
    result = finetti.portfolio(table, experiment="test", metrics=["gain", "other"])
    assert "loses on another metric in 1 experiment: y (other)." in flowed(result)


def test_a_verdict_says_why_its_chance_is_not_the_tables_where_there_are_ties():
    rng = np.random.default_rng(0)
    arms = {name: rng.lognormal(4, 0.5, 3000).round() for name in ("control", "new")}
    result = finetti.compare(arms, metrics="p50(x)")
    (effect,) = result.effects
    assert f"chance {effect.p_better - effect.p_equal / 2:.1%} without ties" in flowed(result)


def test_borrowing_does_not_count_two_arms_as_all_its_units():
    assert "20,000" not in cases.ten_controls().to_markdown()
