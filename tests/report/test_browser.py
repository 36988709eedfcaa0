import json

import pytest

import finetti
from tests.report import browser, cases

pytestmark = pytest.mark.browser

PAGES = {
    "ihga": cases.ihga,
    "awkward": cases.awkward,
    "whale": cases.whale,
    "ten controls": lambda: cases.ten_controls(calibrate=True, runs=1000, seed=0),
    "wide": cases.wide,
    "describe": lambda: cases.ihga(finetti.describe),
    "predict": lambda: cases.ihga(finetti.predict, population=100_000),
    "decide": lambda: cases.ihga(finetti.decide, population=100_000),
    "plan": lambda: cases.ihga(finetti.plan, runs=400, seed=0),
    "check": lambda: cases.ihga(finetti.check, runs=200, seed=0),
}


@pytest.fixture(scope="module")
def window():
    with browser.chromium() as opened:
        yield opened


def show(window, result, path):
    result.to_html(path)
    for log in ("browser", "performance"):
        window.get_log(log)
    browser.visit(window, path, width=390)
    window.execute_script("document.querySelectorAll('details').forEach(d => d.open = true)")


def requests(window):
    events = [json.loads(entry["message"])["message"] for entry in window.get_log("performance")]
    sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = [each["request"]["url"] for each in sent if each["documentURL"].startswith("file:")]
    return [url for url in urls if not url.startswith("data:")]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_quiet_and_fits_a_phone(window, tmp_path, name):
    path = tmp_path / "page.html"
    show(window, PAGES[name](), path)
    assert window.get_log("browser") == []
    assert requests(window) == [path.as_uri()]
    assert window.execute_script("return document.documentElement.scrollWidth") == 390
    assert window.execute_script("return [...document.images].every(i => i.naturalWidth > 0)")
    scrolling = (
        "[...document.querySelectorAll('.table')].filter(t => t.scrollWidth > t.clientWidth)"
    )
    assert window.execute_script(f"return {scrolling}.map(t => t.innerText)") == []


def test_labels_stay_text(window, tmp_path):
    show(window, cases.awkward(), tmp_path / "page.html")
    labels = window.execute_script(
        "return [...document.querySelectorAll('th')].map(t => t.textContent)"
    )
    assert set(cases.AWKWARD) <= set(labels)
    assert window.execute_script("return document.querySelectorAll('script, b').length") == 0


def test_folded_tables_are_printed(window, tmp_path):
    cases.wide(n=2000).to_html(tmp_path / "page.html")
    browser.visit(window, tmp_path / "page.html", width=800)
    visible = "return document.querySelector('details table').checkVisibility()"
    assert not window.execute_script(visible)
    window.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    printed = window.execute_script(visible)
    window.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert printed
