import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "finetti",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("finetti")


@pytest.fixture(scope="session")
def public_data():
    """The path of a public data file, which the repository does not hold."""
    folder = os.environ.get("FINETTI_TEST_DATA")
    if not folder:
        pytest.skip("FINETTI_TEST_DATA is not set")

    def path(name):
        file = Path(folder) / name
        assert file.exists(), f"{name} is missing from FINETTI_TEST_DATA"
        return file

    return path


@pytest.fixture(scope="session")
def reference():
    """The figures in Draper's notes, as printed and as recomputed."""
    return json.loads((Path(__file__).parent / "notes_figures.json").read_text())
