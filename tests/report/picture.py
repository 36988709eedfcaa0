"""Redraws the README's picture from real output: ``python -m tests.report.picture``."""

import base64
import io
import tempfile
from pathlib import Path

from PIL import Image

from finetti.cli import main
from tests.report import browser

_WIDTH = 940
# From the shop's verdict to the end of its guardrails.
_BOUNDS = """
const lead = document.querySelector('.lead'), table = document.querySelectorAll('.table')[1];
return [lead.offsetTop - 16, table.offsetTop + table.offsetHeight + 12];
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, browser.chromium() as window:
        main(["demo", "--html", str(page := Path(folder) / "demo.html")])
        browser.visit(window, page, _WIDTH)
        top, bottom = window.execute_script(_BOUNDS)
        clip = {"x": 0, "y": top, "width": _WIDTH, "height": bottom - top, "scale": 1}
        request = {"clip": clip, "captureBeyondViewport": True}
        shot = window.execute_cdp_cmd("Page.captureScreenshot", request)["data"]
    picture = Image.open(io.BytesIO(base64.b64decode(shot))).convert("RGB")
    picture.save(Path(__file__).parents[2] / "docs" / "readout.png", optimize=True)
