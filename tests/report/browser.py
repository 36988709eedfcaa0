"""Headless Chromium, for looking at saved pages."""

import os
import shutil
from contextlib import contextmanager

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    from selenium import webdriver

    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser and driver, "Install Debian's chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    # Chromium refuses to start as root with its sandbox on.
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in _FLAGS + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as window:
        yield window


def visit(window, path, width):
    metrics = {"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": False}
    window.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    window.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
    window.get(path.as_uri())
