"""Files as people save them: the clean file's answer or a named cause, by every route."""

import gzip
import json

import pytest

import finetti
from finetti.cli import main
from finetti.data import read
from tests.data.reading import saved
from tests.scanning import use

ROWS = [("control", v) for v in (0, 12.5, 1234.5, 0, 7)] + [("new", v) for v in (3, 0, 2000.25, 19)]


def text(separator=",", spell=str, header=("user", "variant", "revenue")):
    rows = [header, *((f"u{i}", arm, spell(value)) for i, (arm, value) in enumerate(ROWS))]
    return "".join(separator.join(row) + "\n" for row in rows)


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


CLEAN = text()
FORMS = {
    "clean": CLEAN,
    "semicolons": text(";"),
    "tabs": text("\t"),
    "pipes": text("|"),
    "spaces after commas": text(", "),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + text(header=('"user"', "variant", "revenue")),
    "gzip": gzip.compress(CLEAN.encode()),
    "no final newline": CLEAN.rstrip(),
    "title rows": 'Spring "test\nRun by Zoë, Ana, Li, Bo\n\n' + CLEAN,
    "padded title rows": "Revenue,,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "rows of separators": CLEAN.replace("u4", ",,\nu4"),
    "rows of spaces": CLEAN.replace("u4", "   \n , , \n,,,,,\nu4"),
    "names in another case": text(header=("User", " VARIANT", "Revenue ")),
    "decimal commas": text(";", lambda value: str(value).replace(".", ",")),
    "thousands commas": text(",", lambda value: f'"{value:,.2f}"'),
    "thousands points": text(";", european),
    "dollars": text(",", "${}".format),
    "percent": text(",", lambda value: f"{100 * value}%"),
    "a row that starts with #N/A": CLEAN.replace("u3", "#N/A"),
    "a header with #": CLEAN.replace("user", "# user"),
}
FAULTS = {
    "too many cells": (CLEAN.replace("12.5", "12,5"), "Line 3 of"),
    "too few cells": (CLEAN.replace("u2,", ""), "Line 4 of"),
    "cut off": (CLEAN[:-5], "Line 10 of"),
    "cut-off gzip": (gzip.compress(CLEAN.encode())[:-12], "cut off"),
    "cp1252": (CLEAN.replace("new", "été").encode("cp1252"), "--encoding"),
    "late cp1252": ((CLEAN + "u,new,1\n" * 300 + "u,été,1\n").encode("cp1252"), "--encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding"),
    "ambiguous": (text(",", lambda _: '"1,234"'), "--decimal"),
    "text": (CLEAN.replace("12.5", "n.a."), "'n.a.' in line 3"),
    "late text": (CLEAN + "u,new,1\n" * 300 + "u,new,free\n", "'free' in line 311"),
    "infinity": (CLEAN.replace("12.5", "inf"), "inf in line 3"),
    "missing": (CLEAN.replace("12.5", "NA"), "--missing"),
    "misspelt name": (CLEAN.replace("revenue", "revenues"), "Did you mean 'revenues'?"),
    "two names fit": (text(header=("REVENUE", "variant", "Revenue")), "'REVENUE' and 'Revenue'"),
    "only a header": ("user,variant,revenue\n", "no rows"),
    "empty": ("", "no rows"),
}


@pytest.fixture(params=["held", "streamed and compiled"])
def scanner(request, monkeypatch):
    if request.param != "held":
        use("compiled", monkeypatch, batch_rows=50_000)
        monkeypatch.setattr(read, "_KEPT_CELLS", 0)


@pytest.fixture(params=["Python", "command line"])
def compare(request, scanner, capsys):
    """Compares a file, and gives the result or the error's message."""

    def from_python(path, **options):
        try:
            return finetti.compare(path, arm="variant", metrics="revenue", **options).to_dict()
        except finetti.FinettiError as error:
            return str(error)

    def from_command_line(path, **options):
        flags = [f"--{name}={value}" for name, value in options.items()]
        status = main(["compare", str(path), "--arm=variant", "--metric=revenue", "--json", *flags])
        printed = capsys.readouterr()
        assert status == (2 if printed.err else 0)
        return " ".join(printed.err.split()) or json.loads(printed.out)

    return from_python if request.param == "Python" else from_command_line


def assert_is_clean_result(result):
    (effect,) = result["effects"]
    assert (effect["n_control"], effect["n"]) == (5, 4)
    assert (effect["observed_control"], effect["observed"]) == pytest.approx((250.8, 505.5625))
    assert result["rows"] == {"read": 9, "used": 9, "left_out": {}}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_saved_another_way_gives_the_clean_result(compare, tmp_path, form):
    assert_is_clean_result(compare(saved(tmp_path, FORMS[form])))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_refused_with_the_cause(compare, tmp_path, fault):
    content, cause = FAULTS[fault]
    message = compare(saved(tmp_path, content))
    assert cause in message
    assert "rows.csv" in message


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_is_read(compare, tmp_path, encoding):
    result = compare(
        saved(tmp_path, CLEAN.replace("new", "été").encode(encoding)), encoding=encoding
    )
    assert_is_clean_result(result)
    assert result["effects"][0]["arm"] == "été"


@pytest.mark.parametrize("late", ["0.5", '"0,5"', "$0.50"])
def test_the_first_decimal_after_30000_integers_is_read_in_full(compare, tmp_path, late):
    content = "variant,revenue\n" + "control,1\nnew,0\n" * 15_000 + f"new,{late}\n"
    (effect,) = compare(saved(tmp_path, content))["effects"]
    assert effect["observed"] == pytest.approx(0.5 / 15_001)


def test_a_row_with_other_cells_but_no_arm_is_counted(compare, tmp_path):
    rows = compare(saved(tmp_path, CLEAN + "u20,,\nu21,NA,5\n"))["rows"]
    assert (rows["read"], rows["used"]) == (11, 9)
