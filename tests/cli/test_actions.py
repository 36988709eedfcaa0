"""predict, decide, plan and check, from the command line."""

import json

import pytest

from finetti.cli import main
from finetti.datasets import shop

COMMANDS = {
    "predict": "--population 1e6 --periods 2",
    "decide": "--population 1e6 --value 0.3 --cost new=0.05 --fixed-cost 4000",
    "plan": "--lift 20% --runs 250",
    "check": "--runs 100",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("actions")
    rows, sketch = str(folder / "users.csv"), str(folder / "users.sketch")
    shop(3000).write_csv(rows)
    columns = [rows, "--arm", "variant", "--metric", "revenue"]
    assert main(["sketch", *columns, "-o", sketch]) == 0
    return columns, [sketch]


def run(capsys, command, data, options, *flags):
    capsys.readouterr()
    assert main([command, *data, "--control", "old", "--seed", "0", *options.split(), *flags]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "records", "field"),
    [
        ("predict", "predictions", "expected_difference"),
        ("decide", "actions", "expected_loss"),
        ("plan", "sizes", "units"),
        ("check", "checks", "power"),
    ],
)
def test_a_sketch_gives_the_answer_of_its_rows(capsys, inputs, command, records, field):
    rows, sketch = (
        json.loads(run(capsys, command, d, COMMANDS[command], "--json")) for d in inputs
    )
    assert sketch[records][0][field] == pytest.approx(rows[records][0][field])


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("predict", COMMANDS["predict"], "over 2,000,000 future units"),
        ("decide", COMMANDS["decide"], "Best action: "),
        ("decide", COMMANDS["decide"] + " --split old=9,new=1", "No verdict"),
        ("plan", COMMANDS["plan"], "detect a lift of +20.0% with 80% power"),
        ("plan", "--precision 5% --runs 250", "either way"),
        ("plan", "--more 5000 --runs 250 --units-per-day 100", "Chance settled"),
        ("check", COMMANDS["check"], "False alarms"),
    ],
)
def test_readouts(capsys, inputs, command, options, words):
    assert words in run(capsys, command, inputs[0], options)
