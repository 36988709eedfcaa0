"""A reading option is refused if no input of the call can use it."""

import gzip

import polars as pl
import pytest

import finetti
from finetti.cli import main
from tests.data.reading import saved

FRAME = pl.DataFrame({"user": range(4), "arm": ["control", "new"] * 2, "value": [1, 2, 3, 5]})
OPTIONS = {"sheet": "Sheet1", "encoding": "cp1252", "table": "t", "decimal": "."}
USED = {
    "csv": {"encoding", "decimal"},
    "gzip": {"encoding", "decimal", "sheet"},
    "parquet": {"decimal"},
    "excel": {"sheet", "decimal"},
    "frame": {"decimal"},
    "sketch": set(),
    "sketch file": set(),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    files = {form: folder / f"{form}.xlsx" for form in ("csv", "parquet", "excel", "sketch file")}
    for form in ("csv", "parquet", "excel"):
        getattr(FRAME, f"write_{form}")(files[form])
    packed = saved(folder, gzip.compress(FRAME.write_csv().encode()))
    sketch = finetti.sketch(FRAME, output=files["sketch file"])
    return files | {"gzip": packed, "frame": FRAME, "sketch": sketch}


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("form", USED)
def test_each_option_with_each_input(inputs, form, option):
    if option in USED[form]:
        assert finetti.sketch(inputs[form], **{option: OPTIONS[option]}).units["new"] == 2
    else:
        with pytest.raises(finetti.OptionError, match=f"--{option} has no effect"):
            finetti.compare(inputs[form], **{option: OPTIONS[option]})


def test_one_input_that_uses_an_option_is_enough(inputs, tmp_path):
    both = finetti.sketch([inputs["parquet"], inputs["csv"]], encoding="cp1252", unit="none")
    assert both.units["new"] == 4
    events = saved(tmp_path, "user,payé\n1,7\n".encode("cp1252"))
    joined = finetti.compare(FRAME, events=events, unit="user", metrics="payé", encoding="cp1252")
    assert joined.effects[0].observed == 3.5


def test_an_experiment_file_also_serves_its_sketch(inputs, tmp_path):
    config = saved(tmp_path, 'encoding = "cp1252"\n', "experiment.toml")
    assert main(["compare", str(inputs["sketch file"]), "--config", str(config)]) == 0


def test_a_missing_file_is_the_first_thing_named(tmp_path):
    with pytest.raises(finetti.DataError, match="matches no file"):
        finetti.compare(tmp_path / "absent.xlsx", sheet="a")
