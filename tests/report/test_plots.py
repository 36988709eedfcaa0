import base64
import io
import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import finetti
from finetti import plots
from tests.report import cases


@pytest.fixture
def ax():
    return Figure().add_subplot()


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_xydata().T


def words_in_figures(result):
    images = re.findall(r"data:image/svg\+xml;base64,([^\"]+)", result.to_html())
    return [
        [text.strip() for text in ET.fromstring(base64.b64decode(i)).itertext()] for i in images
    ]


def test_the_lift_curves_hold_the_posterior_and_the_gaussian(ax):
    (effect,) = cases.ihga().effects
    assert plots.lift(effect, ax=ax) is ax
    x, y = line(ax, "Posterior")
    y = y * (x[1] - x[0])
    assert y.sum() == pytest.approx(1, abs=0.002)
    assert y[x < 0].sum() == pytest.approx(1 - effect.p_better, abs=0.002)
    x, y = line(ax, "Gaussian approximation")
    assert x[y.argmax()] == pytest.approx(219 / 285 / (271 / 287) - 1, abs=x[1] - x[0])


def test_the_difference_is_drawn_where_there_is_no_lift(ax):
    result = finetti.compare({"control": [0] * 50, "new": [0, 3] * 25}, metrics="x")
    assert plots.lift(result.effects[0], ax=ax).get_xlabel().startswith("Difference")


def test_a_forest_puts_each_interval_beside_its_label(ax):
    result = finetti.compare(
        finetti.datasets.shop(4000), arm="variant", control="old", metrics="orders", by="country"
    )
    plots.forest(result.effects, ax=ax)
    labels = [each.get_text() for each in ax.get_yticklabels()]
    for name, pick in (("raw", lambda e: e.lift), ("shrunk", lambda e: e.shrunk.estimate)):
        drawn = {labels[round(y)]: x for x, y in line(ax, f"Segment, {name}").T}
        assert drawn == {f"in {e.segment}": pick(e).median for e in result.effects[1:]}


def test_the_log_likelihood_is_the_binomial_one(ax):
    plots.likelihood({"a": finetti.Bernoulli(72, 400)}, log=True, ax=ax)
    p, drawn = line(ax, "a")
    expected = stats.binom.logpmf(72, 400, p) - stats.binom.logpmf(72, 400, 0.18)
    assert drawn == pytest.approx(expected, abs=1e-9)


def test_bands_are_on_log_and_logit_axes(ax):
    band = finetti.DirichletProcess.empirical(np.arange(1, 101)).cdf_band([1, 10, 50, 100])
    plots.cdf_bands({"a": band}, ax=ax)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "logit")
    assert line(ax, "a")[1] == pytest.approx([0.01, 0.1, 0.5, 0.5])


@pytest.mark.parametrize("form", ["png", "svg"])
def test_plots_of_control_groups_save(form):
    result = cases.ten_controls(calibrate=True, runs=1000, sigma=0.2, seed=0)
    figure, out = Figure(figsize=(10, 8)), io.BytesIO()
    drawn = (plots.sigma, plots.sensitivity, plots.shrinkage, plots.calibration)
    for plot, ax in zip(drawn, figure.subplots(2, 2).flat, strict=True):
        assert plot(result, ax=ax).has_data()
    figure.savefig(out, format=form)
    assert form.encode() in out.getvalue()[:200].lower()


def test_labels_stay_text_in_figures():
    table = cases.awkward_table()
    figures = words_in_figures(finetti.compare(table, arm="arm", metrics="$m$"))
    lifts = [word for figure in figures for word in figure]
    (bands,) = words_in_figures(finetti.describe(table, arm="arm", metrics="$m$"))
    assert {"$m$", *cases.AWKWARD[1:5]} <= set(lifts) & set(bands)


@pytest.mark.parametrize(
    ("command", "options", "title"),
    [
        (finetti.predict, {"population": 1000}, "Future total of hospitalizations"),
        (finetti.plan, {"runs": 400}, "Does waiting pay?"),
        (finetti.plan, {"lift": "20%", "runs": 400}, "Power"),
        (finetti.check, {"runs": 200}, "A/A tests of hospitalizations"),
    ],
)
def test_a_page_shows_its_commands_plot(command, options, title):
    assert title in words_in_figures(cases.ihga(command, seed=0, **options))[0]


@pytest.mark.parametrize(
    "values",
    [[5.0] * 9, [1.0], [0, 0, 0, 1], [1, 2, 2, 2, 3], [-3.0, -1, 2, 7], 1e9 + np.arange(9.0)],
    ids=str,
)
@pytest.mark.parametrize("metric", ["x", "p50(x)"])
def test_odd_data_still_give_a_page(values, metric):
    data = {"control": values, "new": [*values, values[0]]}
    for command in (finetti.compare, finetti.describe):
        assert not re.search(r"\b(nan|inf|None)\b", str(result := command(data, metrics=metric)))
        assert result.to_html().endswith("</html>")


def test_a_guardrails_bound_is_drawn_on_its_metrics_plot():
    figures = words_in_figures(cases.many_arms(4))
    assert ["Guardrail, +10%" in words for words in figures] == [False, False, True, True]


def test_a_quantiles_posterior_is_one_hump_that_keeps_its_mass(ax):
    rng = np.random.default_rng(0)
    arms = {name: rng.lognormal(4, 0.5, 3000).round() for name in ("control", "new")}
    (effect,) = finetti.compare(arms, metrics="p50(x)").effects
    x, y = line(plots.lift(effect, ax=ax), "Posterior")
    assert np.abs(np.diff(y)).sum() < 2.3 * y.max()
    assert y.sum() * (x[1] - x[0]) == pytest.approx(1, abs=0.02)


def test_long_labels_that_differ_in_the_middle_stay_apart(ax):
    names = [f"checkout_redesign_of_march_{kind}_for_all_returning_users" for kind in "abc"]
    rng = np.random.default_rng(0)
    result = finetti.compare({n: rng.random(50) for n in ["control", *names]}, metrics="x")
    labels = [each.get_text() for each in plots.forest(result.effects, ax=ax).get_yticklabels()]
    legend = plots.lift(result.effects, ax=Figure().add_subplot()).get_legend().get_texts()
    assert len(set(labels)) == 4 and len({each.get_text() for each in legend}) == 3
