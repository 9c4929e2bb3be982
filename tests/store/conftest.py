import itertools

import pytest

from tests.store.helpers import Clock
from tests.store.postgres import postgres, postgres_url  # noqa: F401
from thinghistory.store import HistoryStore


@pytest.fixture(params=["sqlite", "postgresql"])
def new_url(request, tmp_path):
    """Gives the URL of another empty database at each call."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_url
    numbers = itertools.count()
    return lambda: f"sqlite:///{tmp_path}/store {next(numbers)}.sqlite"


@pytest.fixture
def url(new_url):
    return new_url()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def store(url, clock):
    with HistoryStore(url, node="gateway", now_ns=clock) as opened:
        yield opened
