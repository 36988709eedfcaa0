import numpy as np
import polars as pl
import pytest
from scipy import stats

from finetti import datasets


def test_ihga_is_the_notes_table(reference):
    given = reference["cases"]["ihga_summary"]["inputs"]
    assert (
        datasets.ihga()["people"].to_list() == given["control_counts"] + given["treatment_counts"]
    )


@pytest.mark.parametrize(
    ("simulate", "zeros", "mean", "sd"),
    [(datasets.e1, 0.907, 9.203, 147.8), (datasets.e2, 0.7, 1016.2, 36484.9)],
)
def test_simulators_have_the_notes_zeros_mean_and_sd(simulate, zeros, mean, sd):
    values = simulate(2_000_000).filter(arm="control")["value"].to_numpy()
    assert np.mean(values == 0) == pytest.approx(zeros, abs=0.002)
    # A sample SD is far too noisy with such a tail, so take the moments from the logarithms.
    logs = np.log(values[values > 0])
    first, second = ((1 - zeros) * np.exp(k * logs.mean() + k * k * logs.var() / 2) for k in (1, 2))
    assert (first, np.sqrt(second - first**2)) == pytest.approx((mean, sd), rel=0.06)
    assert stats.skew(values) > 50


def test_the_shop_has_the_lift_it_was_given():
    table = datasets.shop(400_000, lift=0.3)
    orders = dict(table.group_by("variant").agg(pl.mean("orders")).rows())
    assert orders["new"] / orders["old"] == pytest.approx(1.3, abs=0.05)
    assert datasets.shop(50, rng=1).equals(datasets.shop(50, rng=1))
