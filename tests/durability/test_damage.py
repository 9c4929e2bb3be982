"""Flipped bits, wiped pages, missing files, and a newer format."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from thinghistory import HistoryParameters, ManualClock, Recorder, StorageError, verify
from thinghistory.disk.files import frames

pytestmark = pytest.mark.usefixtures("one_thread")

COUNT = 48_000
VALUES = np.random.default_rng(1).random(COUNT)
COUNTS = HistoryParameters(sampling_window=1000, compute=["n"])
TENS = HistoryParameters(sampling_window=10, compute=["n", "increase"])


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


def test_no_one_sector_takes_both_copies_of_a_checkpoint_or_an_index(tmp_path):
    with Recorder(tmp_path, clock=ManualClock(0)) as recorder:
        recorder.thing("a").extend([0, 1], {"x": [1, 2]})
    for path in *tmp_path.glob("checkpoint-*"), *tmp_path.glob("history-*"):
        data = path.read_bytes()
        for at in range(0, len(data), 512):
            path.write_bytes((data[:at] + bytes(512) + data[at + 512 :])[: len(data)])
            with Recorder(tmp_path, read_only=True) as recorder:
                held = [entry.values["x"] for entry in recorder.read("a")]
                assert held == [1, 2] or (path.name.startswith("history") and at == 0)
                assert not recorder._engine._state.history.stored[0].unreadable
        path.write_bytes(data)


def killed_with_a_log(tmp_path, write):
    """`write(recorder, step)` is called for 300 steps, each of which gets frames of its own."""
    with Recorder(tmp_path / "live", clock=ManualClock(0)) as recorder:
        recorder.register("a", TENS, token="tens")
        recorder.register("a", HistoryParameters(sampling_window=1000, compute=["n"]), token="open")
        for step in range(300):
            write(recorder, step)
            recorder.sync()
        recorder.thing("a").extend([300], {"x": [300.0]})
        return shutil.copytree(tmp_path / "live", tmp_path / "copy")


def garble(directory, start, length):
    [path] = directory.glob("log-*")
    data = path.read_bytes()
    at = start(data)
    path.write_bytes(data[:at] + b"?" * length + data[at + length :])


def by_set(recorder, step):
    recorder.thing("a").set("x", float(step), float(step))


def by_extend(recorder, step):
    recorder.thing("a").extend([step], {"x": [float(step)]})


def out_of_order(recorder, step):
    by_set(recorder, {150: 15, 15: 150}.get(step, step))


@pytest.mark.parametrize(
    ("write", "length", "most_partial"),
    [
        (by_set, 1, 1),
        (by_extend, 1, 1),
        (out_of_order, 1, 1),
        (by_set, 512, 3),
        (by_set, 4096, 14),
        (by_set, 24_000, 30),
    ],
)
def test_windows_that_lost_values_with_the_log_are_partial(tmp_path, write, length, most_partial):
    directory = killed_with_a_log(tmp_path, write)
    value = np.float64(15 if write is out_of_order else 105).tobytes()
    garble(directory, lambda data: data.index(value), length)
    with Recorder(directory, clock=ManualClock(0)):
        pass  # a checkpoint replaces the log
    with Recorder(directory, clock=ManualClock(0)) as recorder:
        recorder.close_windows()
        assert len(recorder.read("a")) < 301
        for batch in recorder.read("a", TENS), recorder.consumer("tens").get_thing_history():
            whole = [entry.values for entry in batch[:-1] if not entry.partial]
            assert {(each["x.N"], each.get("x.Increase", 10)) for each in whole} <= {(10, 10), (10, 9)}
            assert sum(entry.partial for entry in batch) <= most_partial
        assert [entry.partial for entry in recorder.consumer("open").get_thing_history()] == [True]


@pytest.mark.parametrize(("next_time", "partial"), [(506, True), (510, False)])
def test_the_window_after_lost_values_has_no_increase(tmp_path, next_time, partial):
    """It would count what the meter rose by in earlier windows."""

    def write(recorder, step):
        if step == 0:
            by_extend(recorder, 0)
            by_extend(recorder, 505)

    directory = killed_with_a_log(tmp_path, write)
    garble(directory, lambda data: data.index(np.float64(505).tobytes()), 1)
    with Recorder(directory, clock=ManualClock(0)) as recorder:
        recorder.thing("a").extend([next_time, 520, 530], {"x": [600.0, 610.0, 630.0]})
        recorder.close_windows()
        for batch in recorder.read("a", TENS), recorder.consumer("tens").get_thing_history():
            found = [(each.partial, each.values.get("x.Increase")) for each in batch]
            assert (found[-3], found[-1]) == ((partial, None), (False, 20))


def test_values_whose_definition_was_lost_leave_their_windows_partial(tmp_path):
    def write(recorder, step):
        recorder.thing("a").update({"x": float(step)} | ({"newcomer": 1} if step >= 280 else {}), step)

    directory = killed_with_a_log(tmp_path, write)
    for _ in range(2):
        garble(directory, lambda data: data.index(b"newcomer"), 1)
    with Recorder(directory, clock=ManualClock(0)) as recorder:
        recorder.thing("a").extend([285, 295], {"x": [0.0, 0.0]})
        assert [entry.time_ns // 10**9 for entry in recorder.read("a", TENS) if entry.partial] == [280, 290]


def test_a_damaged_log_of_format_1_leaves_all_of_the_past_partial(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "copy")
    garble(directory, lambda data: data.index(b"Records"), 1)
    with Recorder(directory, clock=ManualClock(1_700_000_400)) as recorder:
        recorder.thing("meter").set("kwh", 1.0, 1_700_002_000)
        assert [entry.partial for entry in recorder.read("meter", COUNTS)] == [True, False]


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


def test_a_deleted_log_is_reported_and_leaves_the_open_windows_partial(tmp_path):
    with Recorder(tmp_path / "live", clock=ManualClock(1500)) as recorder:
        recorder.thing("a").extend([0, 1500], {"x": [0.0, 1.0]})
        recorder.register("a", COUNTS, token="counts")
    with Recorder(tmp_path / "live", clock=ManualClock(1501)) as recorder:
        recorder.thing("a").extend([1501], {"x": [2.0]})
        directory = shutil.copytree(tmp_path / "live", tmp_path / "copy")
    [log] = directory.glob("log-*")
    log.unlink()
    assert [damage.file for damage in verify(directory).damage] == [log.name]
    with Recorder(directory, clock=ManualClock(1502)) as recorder:
        assert [damage["file"] for damage in recorder.status()["damage"]] == [log.name]
        recorder.close_windows()
        for batch in recorder.read("a", COUNTS), recorder.consumer("counts").get_thing_history():
            assert [entry.partial for entry in batch] == [False, True]
    assert verify(directory).ok
