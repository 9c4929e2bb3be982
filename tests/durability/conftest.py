import pytest

from thinghistory.recording.engines.background import BackgroundJob


@pytest.fixture
def one_thread(monkeypatch):
    """With a manual clock and no background thread, a run makes the same calls every time."""
    monkeypatch.setattr(BackgroundJob, "poke", lambda self: None)
