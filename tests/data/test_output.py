"""Output is whole or absent, and never lands on an input."""

import errno
import os

import pytest

import finetti
from finetti.cli import main
from finetti.data.output import write_whole
from finetti.errors import OptionError
from tests.data.reading import saved

SKETCH = "finetti-sketch 1 earlier"
ARMS = {"control": [0, 1, 2, 5], "new": [1, 4, 2, 9]}
# How the first release began and ended each form.
RELEASED = {
    "html": '<!doctype html>\n<html lang="en">\n<dt>finetti</dt><dd>0.1.0</dd>\n</dl>\n</html>',
    "markdown": "# Comparison\n\n- method: exact\n- finetti: 0.1.0\n",
    "csv": "metric,arm,control,segment,n,n_control,observed,observed_control,difference,lift,"
    "p_better,p_equal,p_best_control,expected_loss_control,lower_is_better,discovery,"
    "variance_reduction,monte_carlo_error,cap,uncapped,shrunk,notes\n",
    "sketch": SKETCH,
}
USERS_FILES = [
    "user,arm,value\n1,control,2\n",
    "metric,arm,segment,n,mean,sd\nspend,control,all,10,1,2\n",
    "# Notes\n\n- finetti: a tool to try\n",
    "<!doctype html>\n<p>finetti</p>",
    "PAR1\0\0",
    "\n",
]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left"), OptionError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch, failure, raised):
    def fail(_):
        raise failure

    path = saved(tmp_path, SKETCH)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_whole(path, "later", "sketch")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == SKETCH


def test_an_input_is_safe_under_any_name(tmp_path):
    path = saved(tmp_path, "rows", "in/rows.csv")
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    for inputs in (path, [None, [str(path)]], path.parent, f"{path.parent}/*.csv", {"old": path}):
        for target in (path, tmp_path / "soft", tmp_path / "hard"):
            with pytest.raises(OptionError, match="an input"):
                write_whole(target, "report", "html", inputs)
    assert path.read_text() == "rows"


def test_a_link_and_a_private_mode_survive(tmp_path):
    path = saved(tmp_path, SKETCH)
    path.chmod(0o600)
    (tmp_path / "link").symlink_to(path)
    write_whole(tmp_path / "link", "été", "sketch")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("été".encode(), 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_whole(tmp_path / "pipe", b"report", "csv")
        assert pipe.read() == b"report"


@pytest.mark.parametrize(("name", "message"), [(".", "is a folder"), ("no/such", "no folder")])
def test_a_place_that_cannot_be_written(tmp_path, name, message):
    with pytest.raises(OptionError, match=message):
        write_whole(tmp_path / name, "report", "html")


@pytest.fixture(scope="module")
def writers():
    result = finetti.describe(ARMS), finetti.compare(ARMS)
    return {
        "html": finetti.sketch(ARMS).to_html,
        "markdown": result[1].to_markdown,
        "csv": result[1].to_csv,
        "described": result[0].to_csv,
        "sketch": lambda path: finetti.sketch(ARMS, output=path),
    }


@pytest.mark.parametrize("form", [*RELEASED, "described"])
def test_an_output_replaces_nothing_of_another_kind(tmp_path, writers, form):
    for content in USERS_FILES + [RELEASED[other] for other in RELEASED if other != form]:
        path = saved(tmp_path, content)
        with pytest.raises(OptionError, match="Will not write over"):
            writers[form](path)
        assert path.read_text() == content


@pytest.mark.parametrize("form", RELEASED)
def test_an_output_replaces_an_empty_file_and_its_own_kind_of_any_release(tmp_path, writers, form):
    for content in ("", RELEASED[form]):
        path = saved(tmp_path, content)
        writers[form](path)
        assert path.read_text() != content
        writers[form](path)


@pytest.mark.parametrize("start", [["compare", "--html"], ["sketch", "-o"]])
def test_a_forgotten_output_name_costs_no_data_file(tmp_path, capsys, start):
    text = "arm,value\ncontrol,1\ncontrol,2\nnew,3\nnew,5\n"
    paths = [saved(tmp_path, text, f"{day}.csv") for day in ("mon", "tue", "wed")]
    assert main([*start, *map(str, paths)]) == 2
    assert "name missing" in capsys.readouterr().err
    assert paths[0].read_text() == text
