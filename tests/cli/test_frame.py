import json
import os
import pty
import select
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest

import finetti
from finetti.cli import main
from finetti.cli.app import COMMANDS
from finetti.cli.bar import Bar
from finetti.commands import compare as analysis

SHOP = ["compare", "shop.csv", "--arm", "variant", "--control", "old", "--metric", "revenue"]
FINETTI = [sys.executable, "-m", "finetti"]


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finetti.datasets.shop(2000).write_csv("shop.csv")


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        status, (out, err) = main(arguments), capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(printed, name):
    assert f"  finetti {name}" in printed(name, "--help").partition("For example:")[2]


@pytest.mark.parametrize("name", ["borrow", "plan", "check"])
def test_help_leaves_out_an_option_that_the_command_refuses(printed, capsys, name):
    assert "--by" not in printed(name, "--help")
    assert main([name, *SHOP[1:], "--by", "country"]) == 2
    assert "use compare" in (error := capsys.readouterr().err) or "for compare" in error


def test_shares_and_counts_can_be_written_either_way(printed):
    resampled = [*SHOP, "--method", "bootstrap", "--seed", "0", "--json"]
    plain = printed(*resampled, "--level", "0.9", "--draws", "200")
    assert printed(*resampled, "--level", "90%", "--draws", "2e2") == plain


def test_the_program_lists_its_commands_and_version(printed):
    assert all(name in printed() for name in COMMANDS)
    assert printed("--version").strip() == version("finetti") == finetti.__version__


def test_every_form_agrees_with_python(printed):
    result = finetti.compare(
        "shop.csv", arm="variant", control="old", metrics=["revenue"], guardrails=["latency<+2%"]
    )
    arguments = [*SHOP, "--guardrail", "latency<+2%"]
    assert printed(*arguments) == f"{result}\n"
    assert printed(*arguments, "--markdown") == result.to_markdown()
    assert printed(*arguments, "--csv") == result.to_csv()
    assert json.loads(printed(*arguments, "--json", "--html", "a.html")) == result.to_dict()
    assert Path("a.html").read_text(encoding="utf-8") == result.to_html()


@pytest.mark.parametrize(
    "label", ["-1", "-A", "No E-Mail", "a,b", "none", "[1]", '{"a": 1}', "x=y"]
)
def test_values_arrive_as_typed(printed, label):
    columns = {"arm": [label, "other"] * 3, label: [1.0, 2, 3, 5, 8, 13]}
    pl.DataFrame(columns).write_parquet("t.parquet")
    out = printed("compare", "t.parquet", "--control", label, "--metric", label, "--json")
    (effect,) = json.loads(out)["effects"]
    assert (effect["control"], effect["metric"]) == (label, label)


def test_prior_none_and_seed_zero_are_values(printed):
    options = ["--prior", "none", "--method", "bayesian-bootstrap", "--draws", "100", "--seed", "0"]
    settings = json.loads(printed(*SHOP, *options, "--json"))["settings"]
    assert (settings["prior"], settings["seed"]) == ("none", 0)


def test_the_command_line_overrides_the_commands_table_which_overrides_the_top(printed):
    Path("a.toml").write_text(
        'data = ["shop.csv"]\narm = "variant"\nmetric = ["revenue", "orders"]\nlevel = 0.8\n'
        '[compare]\ncontrol = "old"\nlevel = 0.9\nmin-lift = 0.01\n'
    )

    def settings(*arguments):
        return json.loads(printed(*arguments, "--config", "a.toml", "--json"))["settings"]

    assert settings("describe")["level"] == 0.8
    assert settings("compare")["level"] == 0.9
    assert settings("compare")["metrics"] == ["revenue", "orders"]
    assert settings("compare", "--metric", "latency")["metrics"] == ["latency"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["compre"], "compare"),
        (["compare"], "Name the file"),
        ([*SHOP, "--metrc", "x"], "--metric"),
        ([*SHOP, "--level", "high"], "--level"),
        ([*SHOP, "--missing", "skip"], "drop"),
        ([*SHOP, "--by"], "--by"),
        ([*SHOP, "--arm", "country"], "--arm"),
        ([*SHOP, "--metric", "revenu\x1b[2J"], "revenue"),
        ([*SHOP, "--json", "--csv"], "only one"),
        ([*SHOP, "--html", "shop.csv"], "an input"),
        ([*SHOP, "--html", "nowhere/a.html"], "no folder"),
        ([*SHOP, "--config", "absent.toml"], "absent.toml"),
        ([*SHOP, "--config", "typo.toml"], "levl"),
        ([*SHOP, "--config", "broken.toml"], "broken.toml"),
        (["compare", "a.csv", "--metric", "x"], "a.csv"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(capsys, arguments, words):
    Path("typo.toml").write_text("levl = 0.9")
    Path("broken.toml").write_text("level = = 0.9")
    status, (out, err) = main(arguments), capsys.readouterr()
    assert (status, out) == (2, "")
    assert err.startswith("finetti: ") and err.count("\n") == 1 and "\x1b" not in err
    assert words in err


def test_a_usage_error_does_not_repeat_a_password(capsys):
    assert main(["postgresql://ana:sesame@localhost/shop"]) == 2
    assert "sesame" not in capsys.readouterr().err


def test_an_interruption_leaves_an_earlier_page(monkeypatch, capsys):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(analysis, "compare", interrupted)
    Path("a.html").write_text(earlier := "<!doctype html><dt>finetti</dt>")
    assert main([*SHOP, "--html", "a.html"]) == 130
    assert capsys.readouterr() == ("", "")
    assert Path("a.html").read_text() == earlier


def test_ctrl_c_while_reading_is_quiet():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*FINETTI, "compare", "-", *SHOP[2:]], **pipes) as process:
        # More than a pipe holds, so the write returns only once finetti is reading.
        process.stdin.write(b"variant,revenue\n" + b"old,1\n" * 200_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120) == (b"", b"")
    assert process.returncode == 130


@pytest.mark.parametrize("arguments", [SHOP, ["--help"]], ids=["readout", "help"])
def test_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*FINETTI, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b"" and done.returncode != 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_one_message():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*FINETTI, *SHOP], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "finetti: No space left on device.\n")


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_asks_for_none(monkeypatch, printed, no_color, coloured):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert ("\x1b[" in printed(*SHOP)) == coloured


def test_a_slow_job_shows_progress_on_a_terminal(monkeypatch):
    ours, theirs = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(theirs, "w") as terminal, os.fdopen(ours, "rb", buffering=0) as screen:
        monkeypatch.setattr(sys, "stderr", terminal)
        with Bar() as bar:
            bar("Reading [red]", 1, 4)
            shown = b""
            while b"25%" not in shown:
                assert select.select([screen], [], [], 60)[0], "Nothing was drawn."
                shown += screen.read(4096)
    assert b"Reading [red]" in shown


def test_a_small_comparison_loads_no_heavy_library():
    heavy = {"scipy", "numba", "pandas", "pyarrow", "matplotlib", "jinja2", "rich.console"}
    code = f"import sys, finetti.cli\nassert finetti.cli.main({SHOP}) == 0\n"
    code += f"assert not (found := {heavy} & set(sys.modules)), found"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("stream", "status"), [(1, 2), (2, 0)])
def test_a_closed_stream_gives_no_traceback(stream, status):
    command = ["sh", "-c", f'"$@" {stream}>&-', "sh", *FINETTI, *SHOP]
    assert subprocess.run(command, capture_output=True, check=False).returncode == status


def test_the_chance_needed_is_not_rounded_down(printed):
    pl.DataFrame({"arm": ["control", "a", "b"] * 20, "x": range(60)}).write_csv("three.csv")
    assert "98.75%" in printed("compare", "three.csv", "--metric", "x")
