"""Numbers as people write them."""

from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti.data.table import Wanted
from finetti.errors import DataError, OptionError
from tests.data.reading import rows_of, saved, table_of

VALUE = Wanted(numbers=("value",))


def numbers(cells, **options):
    frame = pl.DataFrame({"value": cells}, {"value": pl.String})
    values = table_of(frame, VALUE, **options)["value"]
    return (values.fill_nan(None) if values.dtype.is_float() else values).to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,5", "3", "1,234"], [12.5, 3, 1.234]),
        (["1,234.50", "1,234"], [1234.5, 1234]),
        (["1.234,50", "1.234"], [1234.5, 1234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1.234", "7"], [1.234, 7]),
        (["12,34,567.5", "1'234.5"], [1234567.5, 1234.5]),
        (["1 234,5", "1\u202f234"], [1234.5, 1234]),
        (["$19.99", "-$5", "$-5", "($5.00)", "$(5.00)", "0"], [19.99, -5, -5, -5, -5, 0]),
        (["19,99 €", "-5 €"], [19.99, -5]),
        (["R$ 1.234,50"], [1234.5]),
        (["12%", "0", "-2.5 %"], [0.12, 0, -0.025]),
        (["(5.00)", " 2 ", "\u22123", "+4"], [-5, 2, -3, 4]),
        (["TRUE", "yes", "No", "false", "1", "0", "NA"], [1, 1, 0, 0, 1, 0, None]),
        (["1,5E+03", "2e-12"], [1500, 2e-12]),
        (["", " ", "NA", "n/a", "#N/A", "NULL", "-nan", r"\N", None, "1.5"], [None] * 9 + [1.5]),
        (["4000000000000000001", "NA"], [4000000000000000001, None]),
        (["40000000000000000000", "1"], [4e19, 1]),
    ],
)
def test_one_convention_fits_the_whole_column(cells, expected):
    assert numbers(cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "987"], "'1,234' in row 1 .* --decimal"),
        (["1,234", "1.234"], "--decimal"),
        (["1.5", "2,5"], "mixes two ways .* '1.5' in row 1 .* '2,5' in row 2"),
        (["12%", "0.5"], "mixes two ways"),
        (["no", "19.99"], "mixes two ways"),
        (["$5", "€5"], "mixes currencies"),
        (["$5", "A$5"], "mixes currencies"),
        *[
            (["1", text], "should hold numbers.* in row 2")
            for text in [
                "-",
                "1,2,3",
                "12 34",
                "1.2.3",
                "5 kg",
                "5k$",
                "0x10",
                "--5",
                "(-5)",
                "$5%",
                "٣",
            ]
        ],
    ],
)
def test_doubt_is_never_settled_by_a_guess(cells, message):
    with pytest.raises(DataError, match=message):
        numbers(cells)


def test_the_decimal_option_settles_doubt_and_nothing_else():
    assert numbers(["1,234"], decimal=",") == [1.234]
    assert numbers(["1,234"], decimal=".") == [1234]
    assert numbers(["1.234"], decimal=",") == [1234]
    assert numbers(["1.234", "1.5"], decimal=",") == [1.234, 1.5]
    with pytest.raises(OptionError, match="--decimal"):
        numbers(["1"], decimal="comma")


def test_between_semicolons_a_point_may_group_thousands(tmp_path):
    path = saved(tmp_path, "arm;value\na;1.234\nb;987\n")
    with pytest.raises(DataError, match=r"'1\.234' in line 2 .* --decimal"):
        rows_of(path)
    assert rows_of(path, decimal=",") == [("a", 1234), ("b", 987)]
    assert rows_of(path, decimal=".") == [("a", 1.234), ("b", 987)]


def test_the_convention_is_the_same_in_every_file(tmp_path):
    first = saved(tmp_path, "arm\tvalue\na\t1.234\n", "1.tsv")
    second = saved(tmp_path, "arm\tvalue\nb\t2,5\n", "2.tsv")
    assert rows_of([first, second]) == [("a", 1234), ("b", 2.5)]


def test_integers_too_long_for_a_float_keep_their_digits(tmp_path):
    path = saved(tmp_path, "arm,value\na,4000000000000000001\nb,4000000000000000003\n")
    assert rows_of(path) == [("a", 4 * 10**18 + 1), ("b", 4 * 10**18 + 3)]


@given(
    amounts=st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1, max_size=5),
    marks=st.sampled_from([",.", ".,", " ,", "'.", " ."]),
    form=st.sampled_from(["{}", "${}", "{} €", " {} "]),
    minus=st.sampled_from(["-{}", "({})", "\u2212{}"]),
)
def test_an_amount_survives_any_way_of_writing_it(amounts, marks, form, minus):
    def spelt(amount: Decimal):
        text = form.format(f"{abs(amount):,.2f}".translate(str.maketrans(",.", marks)))
        return minus.format(text.strip()) if amount < 0 else text

    assert numbers(list(map(spelt, amounts))) == list(map(float, amounts))
