"""Output is whole or absent, and never lands on an input."""

import errno
import os

import pytest

from finetti.data.output import write_whole
from finetti.errors import OptionError
from tests.data.reading import saved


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

    path = saved(tmp_path, "earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_whole(path, "later")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


def test_an_input_is_safe_under_any_name(tmp_path):
    path = saved(tmp_path, "rows", "in/rows.csv")
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    for inputs in (path, [None, [str(path)]], path.parent, f"{path.parent}/*.csv", {"old": path}):
        for target in (path, tmp_path / "soft", tmp_path / "hard"):
            with pytest.raises(OptionError, match="an input"):
                write_whole(target, "report", inputs)
    assert path.read_text() == "rows"


def test_a_link_and_a_private_mode_survive(tmp_path):
    path = saved(tmp_path, "earlier")
    path.chmod(0o600)
    (tmp_path / "link").symlink_to(path)
    write_whole(tmp_path / "link", "été")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("été".encode(), 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_whole(tmp_path / "pipe", b"report")
        assert pipe.read() == b"report"


@pytest.mark.parametrize(("name", "message"), [(".", "is a folder"), ("no/such", "no folder")])
def test_a_place_that_cannot_be_written(tmp_path, name, message):
    with pytest.raises(OptionError, match=message):
        write_whole(tmp_path / name, "report")
