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
    "scorecard": lambda: cases.many_arms(5, by="country"),
    "decide, large sums": lambda: cases.many_arms(4, command=finetti.decide, population=1e10),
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


def test_a_row_opens_its_fold_and_all_folds_are_printed(window, tmp_path):
    cases.many_arms(4).to_html(tmp_path / "page.html")
    browser.visit(window, tmp_path / "page.html", width=800)
    visible = "return [...document.querySelectorAll('.fold img')].map(i => i.checkVisibility())"
    window.execute_script("document.querySelectorAll('tbody a')[1].click()")
    assert window.execute_script(visible) == [False, True, False, False]
    window.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    printed = window.execute_script(visible)
    window.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert all(printed)


def test_a_page_follows_dark_mode_but_prints_on_white(window, tmp_path):
    cases.ihga().to_html(tmp_path / "page.html")
    browser.visit(window, tmp_path / "page.html", width=800)
    paper = "return getComputedStyle(document.body).backgroundColor"
    dark, found = [{"name": "prefers-color-scheme", "value": "dark"}], []
    for media in ({"features": dark}, {"media": "print", "features": dark}, {"features": []}):
        window.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""} | media)
        found.append(window.execute_script(paper))
    assert [colour == "rgb(255, 255, 255)" for colour in found] == [False, True, True]
