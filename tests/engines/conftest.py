import warnings
from contextlib import ExitStack
from functools import cache

import pytest

from tests.engines.servers import ENGINES


@pytest.fixture(scope="session")
def started():
    """Starts an engine by name, once. One that is not installed is an error, not a skip."""
    with ExitStack() as running:

        @cache
        def start(name):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Unable to set session timezone")
                return running.enter_context(ENGINES[name]())

        yield start


@pytest.fixture(scope="session", params=ENGINES)
def engine(request, started):
    return started(request.param)


@pytest.fixture(scope="session")
def postgres(started):
    return started("postgres")
