"""What outlives a restart, what a directory costs, and its commands."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.recorder.helpers import minutes, polled, put, seen
from thinghistory import HistoryParameters, ManualClock, Recorder, Rows, StorageError, verify
from thinghistory.core.aggregates import property_of
from thinghistory.disk import storage
from thinghistory.recording.engines import background


def killed(recorder, target):
    """The directory as a kill would leave it now."""
    return shutil.copytree(recorder.directory, target)


def size(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(("away", "left"), [(10, 45), (3600, 5)])
@pytest.mark.parametrize("kill", [False, True])
def test_an_open_window_goes_on_for_the_time_it_had_left(tmp_path, kill, away, left):
    clock, directory = ManualClock(0), tmp_path / "live"
    with Recorder(directory, clock=clock) as recorder:
        recorder.register("a", minutes("n"), token="cloud")
        put(recorder, (-3600, 0.0), thing="b")
        clock.advance(610)
        put(recorder, (None, 1.0))
        directory = killed(recorder, tmp_path / "killed") if kill else directory
    clock = ManualClock(610 + away)
    with Recorder(directory, clock=clock) as recorder:
        put(recorder, (615, 2.0))
        clock.advance(left - 0.1)
        assert polled(recorder.consumer("cloud")) == []
        clock.advance(0.1)
        assert polled(recorder.consumer("cloud")) == [(600, {"x": 2, "x.N": 2})]


@pytest.mark.usefixtures("one_thread")
def test_the_current_value_after_a_kill(tmp_path):
    with Recorder(tmp_path / "live") as recorder:
        put(recorder, (None, 1.0), (None, 2.0), (time.time() - 3600, -5.0))
        directory = killed(recorder, tmp_path / "killed")
    with Recorder(directory) as recorder:
        assert recorder.thing("a").get("x") == 2


def test_only_named_tokens_persist_and_time_away_does_not_expire_them(tmp_path):
    clock = ManualClock(0)
    with Recorder(tmp_path, clock=clock) as recorder:
        recorder.register("*")
        recorder.register("*", HistoryParameters(persistent=False), token="passing")
        recorder.register("*", HistoryParameters(token_expiration="1h"), token="../kept")
        node = recorder.node
        clock.advance("40m")
    clock.advance("30d")
    with Recorder(tmp_path, clock=clock) as recorder:
        clock.advance("19m")
        assert (recorder.node, [consumer.token for consumer in recorder.consumers()]) == (node, ["../kept"])
        clock.advance("1m")
        assert recorder.consumers() == []


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("persistent", [False, True])
def test_replacing_whether_it_persists(tmp_path, persistent):
    with Recorder(tmp_path / "live") as recorder:
        recorder.register("a", HistoryParameters(persistent=not persistent), token="t")
        put(recorder, (0, 1))
        recorder.register("a", HistoryParameters(persistent=persistent), token="t", replace=True)
        put(recorder, (1, 2))
        directory = killed(recorder, tmp_path / "killed")
    with Recorder(directory) as recorder:
        assert [polled(each) for each in recorder.consumers()] == [
            [(0, {"x": 1}), (1, {"x": 2})]
        ] * persistent


def test_an_idempotency_key_outlives_a_restart(tmp_path):
    for first in True, False:
        with Recorder(tmp_path) as recorder:
            assert recorder.extend(Rows("a", [0], {"x": [1]}), once="key") == first


def test_an_idle_recorder_writes_nothing_and_keeps_no_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_LINGER", 0.05)
    before = set(threading.enumerate())
    with Recorder(tmp_path, sync_interval="50ms") as recorder:
        consumer = recorder.register("a", token="idle")
        put(recorder, (0, 1.0))
        for thread in iter(lambda: next(iter(set(threading.enumerate()) - before), None), None):
            thread.join()
        assert not recorder._engine.storage.log.unsynced
        contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
        assert consumer.status()["pending"] == 1
        time.sleep(0.1)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_a_stalled_consumers_backlog_goes_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_LOG_BYTES", 1 << 20)
    clock, sizes = ManualClock(0), []
    with Recorder(tmp_path, clock=clock) as recorder:
        consumer = recorder.register("a")
        tracemalloc.start()
        for first in range(0, 1_500_000, 50_000):
            recorder.thing("a").extend(
                np.arange(first, first + 50_000), {"x": np.arange(first, first + 50_000)}
            )
            clock.advance(1)
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        assert min(sizes[-3:]) < min(sizes[:3]) + 3_000_000
        for each in consumer, recorder.register("a"):
            assert (each.get_thing_history(0, clear=True).to_numpy()["x"] == np.arange(1_500_000)).all()
    assert not any(tmp_path.glob("backlog-*"))


def test_the_limit_bounds_the_directory_and_is_remembered(tmp_path):
    noise = np.random.default_rng(1).random
    for lot, limit in enumerate([1_000_000, None, None]):
        with Recorder(tmp_path, history_limit=limit) as recorder:
            recorder.thing("a").extend(np.arange(10**5) + lot * 10**5, {"x": noise(10**5)})
    assert 700_000 < size(tmp_path) < 1_050_000
    with Recorder(tmp_path) as recorder:
        times = recorder.read("a").times_ns // 10**9
        assert times.tolist() == list(range(int(recorder.status()["history"]["oldest"].timestamp()), 300_000))


def test_many_short_runs_leave_few_files_and_a_deleted_thing_leaves_none(tmp_path):
    for run in range(20):
        with Recorder(tmp_path) as recorder:
            put(recorder, (run, run))
    assert len(list(tmp_path.iterdir())) < 12
    with Recorder(tmp_path) as recorder:
        assert [entry.values["x"] for entry in recorder.read("a")] == list(range(20))
        recorder.delete_thing("a")
    assert not any(tmp_path.glob("history-*"))


def test_a_scan_keeps_its_history_through_a_checkpoint(tmp_path):
    with Recorder(tmp_path) as recorder:
        put(recorder, (0, 1))
    with Recorder(tmp_path) as recorder:
        batches = recorder.scan("a")
        recorder.delete_thing("a")
    assert [seen(batch) for batch in batches] == [[(0, {"x": 1})]]


def test_a_missing_directory_is_not_made_by_reading(tmp_path):
    with pytest.raises(StorageError, match="does not exist"):
        Recorder(tmp_path / "typo", read_only=True)
    assert os.listdir(tmp_path) == []


def without_held(batch):
    """(time, repr of the values), without what holds from earlier windows: those releases had none of it."""
    found = []
    for entry in batch:
        values = entry.values
        held = {key[:-2] for key, n in values.items() if key.endswith(".N") and not n}
        held = {
            name
            for name in held
            if name + ".TimeAvg" in values or isinstance(values[name], str | bytes | list | dict)
        }
        if own := {key: value for key, value in values.items() if property_of(key) not in held}:
            found.append((entry.time_ns, repr(own)))
    return found


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_stored_meter_and_its_held_value_go_on(tmp_path, name):
    directory = shutil.copytree(Path(__file__).with_name(name), tmp_path / "copy")
    with Recorder(directory, clock=ManualClock(1_700_000_460)) as recorder:
        recorder.thing("meter").set("kwh", 9.25, 1_700_000_430)
        recorder.close_windows()
        entries = [
            each for each in recorder.consumer("minutes").get_thing_history(0) if each.thing == "meter"
        ]
    newest = {entry.time_ns // 10**9 % 1000: entry.values for entry in entries}
    assert [newest[start]["kwh.TimeAvg"] for start in range(160, 401, 60)] == [7.25] * 4 + [8.25]
    assert newest[400]["kwh.Increase"] == 2


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_stored_directory_opens_whole(tmp_path, name):
    """Each is a killed recorder's, with every kind of file and of value. It never changes."""
    stored = Path(__file__).with_name(name)
    text = stored.with_suffix(".json").read_text("utf-8")
    # These windows were still open, and have spikes that those releases took for consumption.
    for then, today in ("131.3, ", "0.0, "), ("60.0, 'on'", "0.0, 'on'"), ("131.3}", "-0.5}"):
        text = text.replace(f"'temp.Increase': {then}", f"'temp.Increase': {today}")
    expected = json.loads(text)
    assert verify(stored).ok
    directory = shutil.copytree(stored, tmp_path / "copy")
    for _ in "as it was stored", "as it is written today":
        with Recorder(directory, clock=ManualClock(1_700_000_400)) as recorder:
            recorder.close_windows()
            found = {each.token: each.get_thing_history(0) for each in recorder.consumers()}
            found["read"] = recorder.read("*")
            found = {name: without_held(batch) for name, batch in found.items()}
            assert {name: [text for _, text in own] for name, own in found.items()} == expected["values"]
            assert {name: [time for time, _ in own] for name, own in found.items()} == expected["times"]
            assert all(map(recorder.remembers, expected.get("keys", ["used"])))
            assert not recorder.remembers("unused")


def run(*arguments):
    command = [sys.executable, "-c", "from thinghistory.cli.main import main; main()", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_commands(tmp_path):
    with Recorder(live := tmp_path / "live") as recorder:
        recorder.register("*", token="[red]\x1b")
        put(recorder, (0, 1), (1, 2))
        recorder.sync()
        status = run("status", live).stdout
        assert ("2 samples since 1970-01-01" in status, "[red]\\x1b" in status) == (True, True)
        assert run("backup", live, tmp_path / "copy").returncode == 0
    assert json.loads(run("status", tmp_path / "copy", "--json").stdout)["consumers"][0]["uncleared"] == 2
    assert "needs a new or empty directory" in run("backup", live, tmp_path / "copy").stderr
    assert run("verify", live).returncode == 0
    [segment] = live.glob("history-*")
    segment.write_bytes(segment.read_bytes()[:-1])
    damaged = run("verify", live)
    assert (damaged.returncode, f"{segment.name} is damaged at offset" in damaged.stdout) == (1, True)


def test_a_device_that_wakes_in_1970_again_and_again(tmp_path):
    for boot in range(20):
        with Recorder(tmp_path, clock=(clock := ManualClock(1.8e9 if boot % 2 else 10))) as recorder:
            consumer = recorder.register("*", minutes("n"), token="t")
            recorder.thing(f"boot {boot}").set("x", 1)
            clock.advance("2m")
            assert [entry.thing for entry in consumer.get_thing_history(clear=True)] == [f"boot {boot}"]


def test_a_key_from_before_the_clock_was_set_counts_once(tmp_path):
    for wall in 10, 1.8e9:
        with Recorder(tmp_path, clock=ManualClock(wall)) as recorder:
            assert recorder.remembers("key") == (wall != 10)
            recorder.extend(Rows("a", [1.8e9], {"x": [1]}), once="key")


def test_a_long_window_has_the_time_left_after_days_away(tmp_path):
    with Recorder(tmp_path, clock=ManualClock(86_400)) as recorder:
        recorder.register("*", minutes("n", sampling_window="10d"), token="t")
        recorder.extend(Rows("a", [86_400], {"x": [1]}), once="key")
    with Recorder(tmp_path, clock=(clock := ManualClock(7 * 86_400))) as recorder:
        assert not recorder.remembers("key")
        clock.advance("3d4s")
        assert not recorder.consumer("t").get_thing_history()
        clock.advance("1s")
        assert len(recorder.consumer("t").get_thing_history()) == 1


def test_a_forked_child_does_not_keep_its_dead_parents_lock(tmp_path):
    script = """if True:
        import os, sys
        from thinghistory import Recorder
        recorder = Recorder(sys.argv[1])
        recorder.thing("a").set("x", 1)
        if not os.fork():
            print(flush=True)
            sys.stdin.read()
        os._exit(0)"""
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert (parent.stdout.readline(), parent.wait()) == (b"\n", 0)
        with Recorder(tmp_path) as recorder:
            assert recorder.thing("a").get("x") == 1
