"""Files as strangers saved them."""

import pytest

import finetti


def test_a_workbook_with_users_in_both_arms(public_data):
    path = public_data("AB_Test_Results.xlsx")
    (effect,) = finetti.compare(path, arm="VARIANT_NAME", metrics="REVENUE", unit="USER_ID").effects
    assert (effect.n_control, effect.n) == (2390, 2393)
    assert (effect.observed_control, effect.observed) == pytest.approx(
        (0.196887, 0.074935), abs=5e-7
    )


def test_a_file_for_each_arm_with_semicolons_and_a_blank_day(public_data):
    paths = [public_data("control_group.csv"), public_data("test_group.csv")]
    options = {"control": "control_group", "metrics": "# of Purchase"}
    with pytest.raises(finetti.FinettiError, match="--missing"):
        finetti.compare(paths, **options)
    result = finetti.compare(paths, missing="drop", **options)
    (effect,) = result.effects
    assert (effect.observed_control, effect.observed) == pytest.approx((522.79, 521.23), abs=0.005)
    assert (result.rows.read, result.rows.used) == (60, 59)


def test_thousands_separators_and_no_obvious_control(public_data):
    path = public_data("WA_Marketing-Campaign_thousands_sep.csv")
    with pytest.raises(finetti.FinettiError, match="--control"):
        finetti.compare(path, arm="Promotion", metrics="Gross Sales")
    second, third = finetti.compare(path, arm="Promotion", metrics="Gross Sales", control=1).effects
    means = second.observed_control, second.observed, third.observed
    assert means == pytest.approx((581_000, 473_300, 553_600), abs=50)
