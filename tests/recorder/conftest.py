import pytest

from thinghistory import ManualClock, Recorder


@pytest.fixture
def clock():
    return ManualClock(0)


@pytest.fixture
def recorder(clock):
    with Recorder(clock=clock) as recorder:
        yield recorder
