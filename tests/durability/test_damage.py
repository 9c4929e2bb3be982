"""Flipped bits, wiped pages, missing files, and a newer format."""

import random
import shutil

import numpy as np
import pytest

from thinghistory import HistoryParameters, ManualClock, Recorder, StorageError, verify
from thinghistory.disk import frames

pytestmark = pytest.mark.usefixtures("one_thread")

COUNT = 48_000
VALUES = np.random.default_rng(1).random(COUNT)
COUNTS = HistoryParameters(sampling_window=1000, compute=["n"])


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A killed recorder's directory, with half its values in a segment and a backlog, and half in the log."""
    live = tmp_path_factory.mktemp("damage") / "live"
    with Recorder(live, clock=ManualClock(0)) as recorder:
        recorder.register("a", HistoryParameters(max_count=COUNT), token="raw")
        recorder.thing("a").extend(np.arange(COUNT // 2), {"x": VALUES[: COUNT // 2]})
    with Recorder(live, clock=ManualClock(0)) as recorder:
        for at in range(COUNT // 2, COUNT):
            recorder.thing("a").set("x", float(VALUES[at]), float(at))
        recorder.sync()
        recorder.thing("b").extend([0], {"y": [1]})
        return shutil.copytree(live, live.with_name("image"))


def flip(path, share):
    data = bytearray(path.read_bytes())
    tail = 2000 if path.name.startswith("log") else 0  # a fault in the last frame is a torn end
    at = int(share * (len(data.rstrip(b"\0")) - tail))
    data[at] ^= 1 << at % 8
    path.write_bytes(data)
    return at


def wipe(path, share):
    data = path.read_bytes().rstrip(b"\0")
    with path.open("r+b") as file:
        file.seek(at := (len(data) - len(data[int(share * len(data)) :].lstrip(b"\0"))) // 512 * 512)
        file.write(bytes(512))
    return at


def assert_little_lost_and_nothing_wrong(recorder, most=10_000):
    history, delivered = recorder.read("a"), recorder.consumer("raw").get_thing_history(0)
    for batch in history, delivered:
        times = batch.times_ns // 10**9
        assert len(set(times)) >= COUNT - most
        assert not batch or (batch.to_numpy()["x"] == VALUES[times]).all()
    assert len(set(history.times_ns)) == len(history)
    recorder.thing("a").set("x", 0.5, COUNT)
    assert recorder.consumer("raw").get_thing_history(0)[-1].values == {"x": 0.5}


@pytest.mark.parametrize("kind", ["checkpoint", "log", "history", "backlog"])
@pytest.mark.parametrize(
    ("harm", "share"),
    [(flip, 0), *((flip, random.Random(seed).random()) for seed in range(5)), (flip, 0.9999), (wipe, 0.3)],
)
def test_one_damaged_spot(image, tmp_path, kind, harm, share):
    directory = shutil.copytree(image, tmp_path / "copy")
    [path] = directory.glob(f"{kind}-*")
    at, harmed = harm(path, share), path.read_bytes()
    [damage, *_] = verify(directory).damage
    assert (damage.file, at - 10**6 < damage.offset <= at) == (path.name, True)
    with Recorder(directory, clock=ManualClock(0)) as recorder:
        assert_little_lost_and_nothing_wrong(recorder)
        recorder.consumer("raw").clear_history()
        known = [each["file"] for each in recorder.status()["damage"]]
    if known:  # it was met, and not only passed by
        assert harmed in [each.read_bytes() for each in directory.rglob(f"{path.name}*")]
    assert known or share in (0, 0.9999)


def test_the_start_of_the_log_wiped_keeps_a_thing_that_was_defined_there(tmp_path):
    with Recorder(tmp_path / "live", clock=ManualClock(0)) as recorder:
        for at in range(2000):
            recorder.thing("a").set("x", 1.0, float(at))
            if at % 100 == 99:
                recorder.sync()
        directory = shutil.copytree(tmp_path / "live", tmp_path / "copy")
    wipe(next(directory.glob("log-*")), 0)
    with Recorder(directory) as recorder:
        assert len(recorder.read("a")) == 1900


@pytest.mark.parametrize("harm", [lambda path: flip(path, 0.5), lambda path: path.unlink()])
def test_windows_that_damage_touches_are_partial_also_once_it_is_set_aside(image, tmp_path, harm):
    directory = shutil.copytree(image, tmp_path / "copy")
    harm(next(directory.glob("history-*")))
    for _ in range(2):
        with Recorder(directory, clock=ManualClock(0)) as recorder:
            recorder.thing("a").extend(np.arange(0, COUNT, 1000), {"y": np.zeros(COUNT // 1000)})
            windows = recorder.read("a", COUNTS)
            assert any(entry.partial for entry in windows)
            assert all(entry.partial or entry.values["x.N"] == 1000 for entry in windows)
            recorder.delete_thing("b")  # so that the segments are looked through


def test_a_lost_checkpoint_is_not_taken_for_an_empty_directory(image, tmp_path):
    directory = shutil.copytree(image, tmp_path / "copy")
    next(directory.glob("checkpoint-*")).unlink()
    with pytest.raises(StorageError, match="no checkpoint"):
        Recorder(directory)
    assert any(directory.glob("history-*"))


def test_a_newer_format_is_refused_untouched(image, tmp_path):
    directory = shutil.copytree(image, tmp_path / "copy")
    [path] = directory.glob("checkpoint-*")
    path.write_bytes(frames.file_header(frames.VERSION + 1) + path.read_bytes()[len(frames.HEADER) :])
    before = {each.name: each.read_bytes() for each in directory.iterdir()}
    with pytest.raises(StorageError, match="upgrade"):
        Recorder(directory)
    assert {each.name: each.read_bytes() for each in directory.iterdir()} == before
