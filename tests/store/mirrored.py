"""A recorder that mirrors into the store at `url`, on a clock that a test moves."""

import pytest

from tests.store.helpers import T0
from thinghistory import HistoryParameters, ManualClock, Recorder

UPDATES = HistoryParameters(maintain_history_store=True)
BOILER = ["t", "boiler", "pi"]


@pytest.fixture
def clock():
    return ManualClock(T0)


@pytest.fixture
def recorder(url, clock):
    with Recorder(node="pi", store_url=url, clock=clock) as opened:
        yield opened


def settle(recorder):
    recorder.close_windows()
    recorder.drain()
