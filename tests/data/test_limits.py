"""Input past a limit is refused before it can use much memory."""

import os
import subprocess
import sys

import polars as pl
import pytest

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from finetti.cli import main
sys.exit(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        ("compare --arm user --metric x", "200 arms"),
        ("compare --by user --metric x", "2,000 segments"),
        ("compare --arm shop --control 0 --by day --metric x", "50,000 results"),
        ("compare --metric x --method bootstrap --draws 1000000000", "10,000,000 draws"),
        ("check --metric x --runs 1000000000", "1,000,000 simulation runs"),
    ],
)
def test_a_refusal_fits_in_two_gibibytes(tmp_path, arguments, limit):
    user = pl.int_range(300_000)
    columns = {"arm": user % 2, "shop": user % 150, "day": user // 150 % 1000, "x": user % 7}
    pl.select(user=user, **columns).write_csv(tmp_path / "rows.csv")
    # Each thread's stack counts toward the cap, however many cores there are.
    threads = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED, *arguments.split(), tmp_path / "rows.csv"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    assert done.returncode == 2
    assert limit in done.stderr
