import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti.errors import OptionError
from finetti.spec.formula import parse_metric

HEADER = ["revenue", "orders", "plan", "km/h", "any(x)", "x", "a=b", "Cost (USD)", "p90(x)"]
PIECES = ["any", "share", "p", "median", "90", ".", "(", ")", "/", "=", " ", "x", "\n", "٣", "0"]

names = st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map("".join).filter(str.strip)


@pytest.mark.parametrize(
    ("text", "kind", "columns", "detail"),
    [
        ("revenue", "mean", ("revenue",), None),
        (" Revenue / ORDERS ", "ratio", ("Revenue", "ORDERS"), None),
        ("ANY( revenue )", "any", ("revenue",), None),
        ("median(x)", "quantile", ("x",), 0.5),
        ("p99.9(x)", "quantile", ("x",), 0.999),
        ("p5(Cost (USD))", "quantile", ("Cost (USD)",), 0.05),
        ("share(plan)", "share", ("plan",), None),
        ("share(plan = a=b)", "share", ("plan",), "a=b"),
        ("share(a=b)", "share", ("a=b",), None),
        ("share(a=b=c)", "share", ("a=b",), "c"),
        ("km/h", "mean", ("km/h",), None),
        ("km/h/orders", "ratio", ("km/h", "orders"), None),
        ("orders/km/h", "ratio", ("orders", "km/h"), None),
        ("any(km/h)", "any", ("km/h",), None),
        ("any(x)", "mean", ("any(x)",), None),
        ("p90(x)", "mean", ("p90(x)",), None),
        ("any(x)/p90(x)", "ratio", ("any(x)", "p90(x)"), None),
        ("Cost (USD)/orders", "ratio", ("Cost (USD)", "orders"), None),
    ],
)
def test_readings(text, kind, columns, detail):
    metric = parse_metric(text, HEADER)
    assert (metric.name, metric.kind, metric.columns) == (text, kind, columns)
    assert (metric.category or metric.probability) == detail


@pytest.mark.parametrize("text", ["avg(x)", "p0(x)", "p100(x)", "p250(x)", "p(x)", "p٣(x)"])
def test_an_unknown_function_of_a_known_column_lists_the_forms(text):
    with pytest.raises(OptionError, match="p90"):
        parse_metric(text, HEADER)


def test_a_misspelt_column_is_left_for_the_reader_to_name():
    assert parse_metric("km/h/ordrs", HEADER).columns == ("km/h", "ordrs")
    assert parse_metric("share(plan=pro)", ["plans"]).kind == "share"


@given(names, st.lists(names, max_size=4))
def test_any_text_is_read_or_refused_and_its_own_column_wins(text, header):
    assert parse_metric(text, [*header, text]).columns == (text,)
    try:
        metric = parse_metric(text, header)
    except OptionError:
        return
    assert all(column.strip() and column in text for column in metric.columns)
    assert metric.kind != "quantile" or 0 < metric.probability < 1


@given(names.map(str.strip), names.map(str.strip))
def test_a_categorys_name_reads_back(column, category):
    metric = parse_metric(f"share({column}={category})", [column])
    assert (metric.kind, metric.column, metric.category) == ("share", column, category)
