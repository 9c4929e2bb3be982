"""A read-only recorder beside the writer."""

import shutil

import pytest

from tests.durability.ledger import WINDOWS, Ledger, checkpoint, lap, poll, write
from thinghistory import ManualClock, Recorder
from thinghistory.disk import follower as following

pytestmark = pytest.mark.usefixtures("one_thread")


def view(recorder):
    return (
        list(recorder.read("*")),
        list(recorder.read("*", WINDOWS)),
        list(recorder.current()),
        recorder.status(),
    )


def test_it_sees_what_a_new_one_sees_without_starting_over(tmp_path, monkeypatch):
    clock, ledger, recoveries, recover = ManualClock(0), Ledger(), [], following.recover
    monkeypatch.setattr(following, "recover", lambda *given: recoveries.append(1) or recover(*given))
    with (
        Recorder(tmp_path, clock=clock) as writer,
        Recorder(tmp_path, clock=clock, read_only=True) as follower,
    ):
        changes = [
            lambda: lap(writer, clock, ledger, 2),
            lambda: write(writer, ledger, "set"),  # it stays in the journal
            lambda: write(writer, ledger, "update"),
            lambda: write(writer, ledger, "extend", 30),
            lambda: poll(writer, ledger, "windows", 1, clear=True),
            lambda: writer.delete_thing("t0"),
        ]
        for change in [*changes, *changes, lambda: checkpoint(writer), *changes]:
            change()
            with Recorder(tmp_path, clock=clock, read_only=True) as newcomer:
                expected = view(newcomer)
            recoveries.pop()
            assert view(follower) == expected
        for how in "set", "update":
            write(writer, ledger, how)
        followed, written = view(follower), view(writer)
        assert followed[:3] == written[:3]
        assert all(followed[3][name] == written[3][name] for name in ("samples", "open_windows"))
    assert len(recoveries) == 2  # on opening, and after the checkpoint


def test_it_starts_over_when_the_log_is_not_as_it_was(tmp_path):
    with Recorder(tmp_path / "live", clock=ManualClock(0)) as writer:
        writer.thing("a").extend([0], {"x": [0]})
        earlier = shutil.copytree(tmp_path / "live", tmp_path / "earlier")
        writer.thing("a").extend([1], {"x": [1]})
        followed = shutil.copytree(tmp_path / "live", tmp_path / "followed")
    with Recorder(followed, read_only=True) as follower:
        assert len(follower.read("a")) == 2
        shutil.copy(next(earlier.glob("log-*")), followed)
        assert len(follower.read("a")) == 1
