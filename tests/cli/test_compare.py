import json
import re

import pytest

import finetti
from finetti.cli import main
from tests.report import cases


def test_hillstrom_reads_as_published(public_data, capsys):
    options = ["--arm", "segment", "--control", "No E-Mail", "--metric", "spend"]
    path = str(public_data("hillstrom.csv"))
    assert main(["compare", path, *options, "--metric", "conversion", "--details"]) == 0
    out = capsys.readouterr().out
    assert out.startswith("Ship Mens E-Mail\n")
    assert re.search(r"Mens E-Mail +21,307 +1\.25\d+% .* >99\.9%", out)
    assert re.search(r"Mens E-Mail +\+0\.68\d pts", out)
    assert "64,000 rows read, all used" in out
    assert max(map(len, out.splitlines())) <= 80


def test_the_demo_says_what_is_simulated(capsys):
    assert main(["demo"]) == 0
    shop, _, trial = capsys.readouterr().out.partition("A real trial")
    assert "0.944" in trial and "0.768" in trial and "for 572 units" in trial
    assert "simulated shop, from raw events" in shop and "\nShip new\n" in shop
    assert main(["demo", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)) == ["ihga", "simulated_shop"]


def shop(**options):
    table = finetti.datasets.shop(4000)
    return finetti.compare(table, arm="variant", control="old", **options)


def test_the_uncapped_result_stands_beside_the_capped():
    capped, plain = shop(metrics="revenue", cap=50), shop(metrics="revenue")
    assert "capped at 50" in str(capped)
    lift = f"{plain.effects[0].lift.median:+.1%}"
    assert re.search(rf"new, uncapped .* {re.escape(lift)} ", str(capped))


def test_segments_are_raw_and_shrunk():
    result = shop(metrics="orders", by="country")
    for effect in result.effects[1:]:
        (row,) = [
            line for line in str(result).splitlines() if line.startswith(effect.segment + " ")
        ]
        shown = [float(each) / 100 for each in re.findall(r"(\S+)% \(", row)]
        assert shown == pytest.approx(
            [effect.lift.median, effect.shrunk.estimate.median], abs=0.005
        )


@pytest.mark.parametrize(
    ("values", "is_rate"), [([0, 1], True), ([0, 2], False), ([0.5, 1.5], False), ([-1, 1], False)]
)
def test_only_zeros_and_ones_are_shown_as_a_rate(values, is_rate):
    result = finetti.compare({"control": values * 20, "new": values * 20}, metrics="x")
    assert (" pts" in str(result)) == is_rate


def test_a_whale_is_named_beside_the_size_that_it_makes():
    assert "50,000" in str(cases.whale()).partition("\nrevenue\n")[0]


def test_a_withheld_verdict_quotes_no_size():
    text = str(finetti.compare({"control": [0, 1] * 500, "new": [0, 1, 1] * 20}, metrics="x"))
    assert text.startswith("No verdict") and "Does NOT fit" in text
    assert "Best estimate" not in text


def test_many_results_list_those_that_stand():
    data = {"arm": [0, 1] * 200, "up": [1, 5, 2, 6] * 100, "flat": [1, 1, 2, 2] * 100}
    text = str(finetti.compare(data, arm="arm", metrics=["up", "flat"]))
    assert re.findall(r"(?m)^(\w+) .* (win|LOSS) ", text) == [("up", "win")]
