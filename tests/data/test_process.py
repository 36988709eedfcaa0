"""What reading and writing leave behind in the process and on the machine."""

import gzip
import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib

import finetti
from finetti.cli import main
from tests.data.reading import saved

TERMINATED = """
import os, signal, sys
from finetti.data.read import open_table
from finetti.data.table import Wanted
from finetti.spec.reading import ReadSpec

arguments = sys.argv[1], Wanted(numbers=("x",)), ReadSpec()
with open_table(*arguments), open_table(*arguments):
    print(len(os.listdir(os.environ["TMPDIR"])), flush=True)
    signal.raise_signal(signal.SIGTERM)
"""


def test_sigterm_ends_the_process_and_leaves_no_rows(tmp_path):
    path = saved(tmp_path, gzip.compress(b"x\n1\n"))
    (temporary := tmp_path / "temporary").mkdir()
    done = subprocess.run(
        [sys.executable, "-c", TERMINATED, path],
        env=os.environ | {"TMPDIR": str(temporary)},
        capture_output=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGTERM, b"2\n", b"")
    assert not list(temporary.iterdir())


def test_reading_leaves_the_handling_of_sigterm_as_it_was(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    finetti.sketch(saved(tmp_path, gzip.compress(b"x\n1\n")), metrics="x")
    assert signal.getsignal(signal.SIGTERM) == before


def test_threads_draw_the_same_page_and_leave_matplotlibs_settings_alone():
    result = finetti.describe({"old": [0, 1, 2, 5, 3]})
    page = result.to_html()
    with matplotlib.rc_context({"font.size": 21, "svg.fonttype": "path"}):
        before = matplotlib.rcParams.copy()
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda _: result.to_html(), range(4))) == {page}
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_a_table_sent_down_a_pipe_is_utf8_in_any_locale(tmp_path, monkeypatch):
    path = saved(tmp_path, "arm,value\ncontrol,1\ncontrol,2\n新,3\n新,5\n")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252"))
    assert main(["compare", str(path), "--csv"]) == 0
    assert ",新,control," in pipe.getvalue().decode()
