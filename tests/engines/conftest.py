import warnings

import pytest

from tests.engines.servers import ENGINES


@pytest.fixture(scope="session", params=ENGINES)
def engine(request):
    """Each engine in turn. One that is not installed is an error, not a skip."""
    if request.param == "postgres":
        yield request.getfixturevalue("postgres")
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        with ENGINES[request.param]() as started:
            yield started


@pytest.fixture(scope="session")
def postgres():
    with ENGINES["postgres"]() as started:
        yield started
