import re
import runpy
from functools import partial
from pathlib import Path

import pytest

from finetti import datasets

EXAMPLE = Path(__file__).parents[1] / "examples" / "notes.py"


def test_the_example_redoes_the_notes(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(datasets, "e1", partial(datasets.e1, 200_000))
    runpy.run_path(str(EXAMPLE))["main"](tmp_path)
    compared = 0
    for table in capsys.readouterr().out.strip().split("\n\n"):
        title, _, *rows = table.splitlines()
        for label, printed, ours in (row.rsplit(maxsplit=2) for row in rows):
            if printed == "-" or "SIMULATED" in title:
                continue
            # The notes round their inputs and simulate. That costs up to 2%, and more for the
            # cells that hold no data, whose figures are all far below 0.001.
            last_digit = 10.0 ** -len(re.sub(r"^[^.]*\.?", "", printed))
            slack = max(0.02 * abs(float(printed)), 0.6 * last_digit, 2e-5)
            assert float(ours) == pytest.approx(float(printed), abs=slack), (title, label)
            compared += 1
    assert compared > 150
    assert len(list(tmp_path.glob("*.png"))) == 17
