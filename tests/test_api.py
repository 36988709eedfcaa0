import io
import pickle
import re
import subprocess
import sys

import polars as pl
import pytest

import finetti
from tests.report import cases


@pytest.mark.parametrize("name", finetti.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(finetti, name).__doc__


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(finetti, "Readout")


def test_importing_the_package_loads_no_library():
    code = "import sys, finetti; assert not {'numpy', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_sketch_stands_in_for_its_rows():
    sketch = finetti.sketch({"control": [1, 2, 3], "new": [2, 4, 9]}, metrics="x")
    assert finetti.compare(sketch).effects[0].observed == 5


def test_functions_and_results_pickle():
    assert pickle.loads(pickle.dumps(finetti.compare)) is finetti.compare
    result = cases.ihga()
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_a_notebook_gets_tables_and_plots_that_leave_its_styles_alone():
    fragment = cases.ihga()._repr_html_()
    assert "<table" in fragment and "0.944" in fragment
    assert "<img" in fragment
    styles = re.sub(r"/\*.*?\*/", "", fragment.partition("</style>")[0].removeprefix("<style>"))
    selectors = [each.strip() for each in re.findall(r"([^{}]+)\{", styles)]
    assert selectors and all(each.startswith((".finetti", "@media")) for each in selectors)


def test_csv_holds_the_table_at_full_precision():
    result = cases.ihga()
    read = pl.read_csv(io.StringIO(result.to_csv()))
    assert read["lift_median"].to_list() == [result.effects[0].lift.median]


def test_a_page_is_repeatable_and_names_its_file_but_not_the_folder(tmp_path):
    finetti.datasets.ihga().write_csv(path := tmp_path / "trial.csv")
    result = finetti.compare(path, arm="group", count="people", metrics="hospitalizations")
    page = result.to_html(tmp_path / "page.html")
    assert page == result.to_html() == (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "trial.csv" in page and tmp_path.name not in page
    with pytest.raises(finetti.OptionError, match="an input"):
        result.to_csv(path)


def test_twenty_metrics_by_fifty_segments_make_a_small_page():
    page = cases.wide(n=5000).to_html()
    assert page.count('<th scope="row"') > 1000
    assert len(page.encode()) < 3_000_000


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_arviz_summarises_the_draws():
    import arviz

    result = cases.ihga()
    difference = result.effects[0].difference
    summary = arviz.summary(result.to_arviz(rng=0), kind="stats", round_to="none")
    row = summary.loc["difference[hospitalizations, treatment]"]
    assert row["mean"] == pytest.approx(difference.mean, abs=4 * difference.sd / 4000**0.5)
    assert row["sd"] == pytest.approx(difference.sd, rel=4 / 8000**0.5)
