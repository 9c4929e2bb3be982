import pytest

from tests.forwarding.helpers import START, Listener
from tests.store.postgres import postgres, postgres_url  # noqa: F401
from thinghistory import ManualClock, Recorder


@pytest.fixture
def listener():
    with Listener() as running:
        yield running


@pytest.fixture
def clock():
    return ManualClock(START)


@pytest.fixture
def recorder(tmp_path, clock):
    with Recorder(tmp_path / "data", node="gateway", clock=clock) as opened:
        yield opened
