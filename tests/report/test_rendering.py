import csv
import io
import json
import math
from dataclasses import dataclass
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from finetti.commands.result import Result
from finetti.notes import Note
from finetti.report import exports, html, numbers, terminal
from finetti.report.document import Document, Facts, Grid, Heading, Lead, Notes, Text

LABELS = [
    "<script>alert(1)</script>",
    "[red]x[/red]",
    "$x$",
    "=1+1",
    "a|b",
    "*a* _b_ `c` ~~d~~",
    "# top",
    "1. first",
    "- item",
    "---",
    "[a](http://b.c)",
    "&amp;",
    "a\\",
    "日本語",
    "عربى",
]


def document_of(label):
    table = Grid(["Arm", label], [[label, "1"]])
    blocks = [Lead(label, [label]), Heading(label), Text(label), table, Facts({label: label})]
    return Document(label, [*blocks, Notes([Note("code", label)])], label, {"arm": label})


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def markdown_as_html(document):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return parser.render(exports.to_markdown(document))


@pytest.mark.parametrize("render", [html.to_html, html.to_fragment, markdown_as_html])
@pytest.mark.parametrize("label", LABELS)
def test_a_label_adds_no_markup_and_loses_no_text(render, label):
    found, harmless = (Parsed(render(document_of(text))) for text in (label, "HARMLESS"))
    assert found.tags == harmless.tags
    assert found.text.replace("\u200e", "") == harmless.text.replace("HARMLESS", label)


@pytest.mark.parametrize("label", LABELS)
def test_the_terminal_shows_a_label_as_it_is(label):
    assert terminal.to_text(document_of(label)).count(label) >= 9


@pytest.mark.parametrize("render", [terminal.to_text, exports.to_markdown, html.to_html])
def test_escape_sequences_are_spelt_out(render):
    text = render(document_of("a\x1b[2J\x9b\r\u202eb"))
    assert not set(text) & set("\x1b\x9b\r\u202e")
    assert "x1b" in text


@given(st.lists(st.text(max_size=120), min_size=1, max_size=4), st.integers(0, 14))
def test_any_table_fits_80_columns_and_keeps_every_number(labels, columns):
    rows = [
        [label, *(f"{1e9 + i + j / 100:,.2f}" for j in range(columns))]
        for i, label in enumerate(labels)
    ]
    table = Grid(["Arm", *["A long header"] * columns], rows)
    text = terminal.to_text(Document("", [table, Text(" ".join(labels)), Facts({labels[0]: "x"})]))
    assert max(map(cell_len, text.split("\n"))) <= 80
    assert all(cell in text for row in rows for cell in row[1:])


def test_a_right_to_left_label_leaves_the_next_number_alone():
    assert "عربى\u200e 44.9%" in html.to_fragment(Document("", [Text("عربى 44.9%")]))


def test_colour_changes_nothing_but_colour():
    document = Document("", [Lead("Ship new", ["Because."], "good"), Heading("revenue")])
    coloured = terminal.to_text(document, colour=True)
    assert coloured == "\x1b[1;32mShip new\x1b[0m\nBecause.\n\n\x1b[1mrevenue\x1b[0m\n"
    assert terminal.to_text(document) == "Ship new\nBecause.\n\nrevenue\n"


@dataclass(frozen=True)
class Rows(Result):
    rows: tuple

    records = "rows"


@pytest.mark.parametrize("label", ["=1+1", "+1", "-A1", "@SUM(A1)", " =1"])
def test_csv_holds_no_formula_but_keeps_negative_numbers(label):
    text = exports.to_csv(Rows(({"arm": label, "lift": -0.1 - 0.2, "p": None},)))
    assert list(csv.reader(io.StringIO(text))) == [
        ["arm", "lift", "p"],
        [f"'{label}", "-0.30000000000000004", ""],
    ]


def test_json_is_strict():
    text = exports.to_json(Rows(({"arm": "\x9b", "lift": math.nan},)))
    assert text.isascii()
    assert json.loads(text) == {"rows": [{"arm": "\x9b", "lift": None}]}


@given(st.floats(0, 1))
def test_a_chance_is_never_certain(p):
    assert 0.1 <= float(numbers.chance(p).strip("<>%")) <= 99.9


@given(st.floats(-1e60, 1e60, allow_subnormal=False))
def test_a_number_keeps_three_digits(value):
    assert float(numbers.number(value).replace(",", "")) == pytest.approx(value, rel=0.005, abs=0)


@given(st.floats(-1e9, 1e9), st.floats(1e-5, 1e3))
@pytest.mark.parametrize(("spell", "scale"), [(numbers.signed, 1), (numbers.lift, 100)])
def test_a_number_resolves_its_interval(spell, scale, value, spread):
    shown = float(spell(value, spread).replace(",", "").rstrip("%")) / scale
    assert abs(shown - value) <= 0.06 * spread


def test_a_fall_short_of_everything_is_not_shown_as_everything():
    assert numbers.lift(-0.99996, 0.2) == "-99.996%"
