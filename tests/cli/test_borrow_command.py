import json

import pytest

from finetti.cli import main

NAMED = ["--treatment", "T", "--control", "C1"]


@pytest.fixture
def groups(tmp_path):
    path = tmp_path / "groups.csv"
    path.write_text(
        "group,n,mean,sd\nT,12234293,9.286,129.7\nC1,12231500,9.203,147.8\n"
        "[red]C2,12232367,9.204,140.1\n"
    )
    return str(path)


def test_the_notes_model_as_json(groups, capsys, reference):
    options = ["--against", "reservoir", "--sigma-prior", "uniform:0.05", "--json"]
    assert main(["borrow", groups, *NAMED, *options]) == 0
    borrowed, alone = json.loads(capsys.readouterr().out)["effects"]
    expected = reference["cases"]["hierarchical_N2_A0.05"]["results"]["p_positive"]["exact"]
    assert borrowed["p_better"] == pytest.approx(expected, abs=1e-6)
    assert (borrowed["borrowed"], alone["borrowed"]) == (True, False)


def test_the_readout_lists_the_pool_and_says_when_no_bound_works(groups, capsys, tmp_path):
    options = ["--calibrate", "--sigma", "0.125", "--seed", "0", "--html", str(tmp_path / "r.html")]
    assert main(["borrow", groups, *NAMED, *options]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for words in ("Unborrowed", "[red]C2", "in effect gained", "No A works"):
        assert words in text
    assert "Simulation error" in (tmp_path / "r.html").read_text()


def test_a_bad_prior_is_one_message(groups, capsys):
    assert main(["borrow", groups, *NAMED, "--sigma-prior", "uniform"]) == 2
    assert "uniform:A" in capsys.readouterr().err
