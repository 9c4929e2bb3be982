"""What a recorder that runs for months keeps: in memory, in files, and written again and again."""

import platform
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from tests.durability.ledger import checkpoint
from thinghistory import HistoryParameters, ManualClock, Recorder, Rows, backup, verify
from thinghistory.core.idempotency import UsedKeys
from thinghistory.disk import key_files
from thinghistory.disk.checkpoint import Checkpoint
from thinghistory.disk.files import directory
from thinghistory.disk.history import compaction

FREED_BELOW_WHAT_STAYS = """
import sys, psutil
from thinghistory import Recorder

with Recorder(sys.argv[1]) as recorder:
    chunks = [b"x" * 50_000 for _ in range(2000)][::100]
    before = psutil.Process().memory_info().rss
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have no such call")
def test_a_checkpoint_gives_freed_memory_back(tmp_path):
    assert int(subprocess.check_output([sys.executable, "-c", FREED_BELOW_WHAT_STAYS, tmp_path])) > 50e6


def test_a_key_takes_few_bytes_and_only_for_a_day():
    keys, day = UsedKeys(), 86_400 * 10**9
    tracemalloc.start()
    for number in range(60_000):
        keys.add(f"key {number}", number * day // 30_000)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 45 * 30_000
    loaded = UsedKeys.of(keys.records(0, day + 5) + keys.records(day + 5))
    for each in keys, loaded:
        known = [number for number in range(0, 61_000, 7) if each.has(f"key {number}", 2 * day)]
        assert known == [number for number in range(30_001, 60_000) if number % 7 == 0]


def use(recorder, keys):
    return [recorder.extend(Rows("a", [], {}), once=key) for key in keys]


@pytest.mark.usefixtures("one_thread")
def test_keys_are_written_once_and_their_files_go_after_a_day(tmp_path, monkeypatch):
    monkeypatch.setattr(key_files, "_WORTH_A_FILE", 2000)
    clock, live = ManualClock(0), tmp_path / "live"
    hours = [[f"{hour} {number}" for number in range(50)] for hour in range(40)]
    with Recorder(live, clock=clock) as recorder:
        for keys in hours:
            clock.advance("1h")
            assert all(use(recorder, keys[:25]))
            checkpoint(recorder)
            assert all(use(recorder, keys[25:]))  # at the same instant as the checkpoint
        backup(live, tmp_path / "copy")
    assert 10 <= len(list(live.glob("keys-*"))) <= 13
    assert next(live.glob("checkpoint-*")).stat().st_size < 10_000
    damaged = max(live.glob("keys-*"))
    damaged.write_bytes(damaged.read_bytes()[:100] + bytes(512) + damaged.read_bytes()[612:])
    assert [each.file for each in verify(live).damage] == [damaged.name]
    for path in live, tmp_path / "copy":
        with Recorder(path, clock=clock) as recorder:
            assert [set(use(recorder, keys)) for keys in hours] == [{True}] * 16 + [{False}] * 24
    clock.advance("2d")
    Recorder(live, clock=clock).close()
    assert not any(live.glob("keys-*"))


def delivered(recorder, token):
    batch = recorder.consumer(token).get_thing_history(0)
    return batch.lost, [(entry.sequence, entry.values["x"]) for entry in batch]


@pytest.mark.usefixtures("one_thread")
def test_a_stalled_consumers_files_are_merged(tmp_path):
    with Recorder(tmp_path, clock=ManualClock(0)) as recorder:
        recorder.register("a", token="stalled")
        slow = recorder.register("a", token="slow")
        for number in range(1, 161, 2):
            recorder.thing("a").extend([number, number + 1], {"x": [number, number + 1]})
            slow.get_thing_history(1, clear=True)
            checkpoint(recorder)
            assert len(list(tmp_path.glob("backlog-*"))) < 16
        assert len(recorder._engine._state.registry.find("stalled").ring.ranges) < 12
    assert verify(tmp_path).ok
    with Recorder(tmp_path) as recorder:
        assert delivered(recorder, "stalled") == (0, [(n, n) for n in range(1, 161)])
        assert delivered(recorder, "slow") == (0, [(n, n) for n in range(81, 161)])


@pytest.mark.usefixtures("one_thread")
def test_a_merge_keeps_what_is_damaged_apart(tmp_path):
    with Recorder(tmp_path, clock=ManualClock(0)) as recorder:
        recorder.register("a", token="stalled")
        for number in range(1, 13):
            recorder.thing("a").set("x", number, number)
            checkpoint(recorder)
            if number == 2:
                max(tmp_path.glob("backlog-*")).write_bytes(b"")
        assert delivered(recorder, "stalled") == (1, [(n, n) for n in range(1, 13) if n != 2])


@pytest.mark.usefixtures("one_thread")
def test_a_registration_that_becomes_persistent_during_a_merge_keeps_its_entries(tmp_path):
    with Recorder(tmp_path / "live", clock=ManualClock(0)) as recorder:
        recorder.register("a", HistoryParameters(persistent=False), token="t")
        for number in range(1, 6):
            recorder.thing("a").set("x", number, number)
            recorder.status()
            if number == 5:
                making = Checkpoint(recorder._engine.storage, 0, 0, final=False)
                recorder.register("a", HistoryParameters(persistent=True), token="t", replace=True)
                making.write()
                making.install()
                making.sweep()
            else:
                checkpoint(recorder)
        killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    with Recorder(killed) as recorder:
        assert delivered(recorder, "t") == (0, [(n, n) for n in range(1, 6)])


@pytest.mark.usefixtures("one_thread")
def test_cached_indexes_are_bounded_by_bytes_and_go_with_their_files(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "_CACHED_BYTES", 150_000)
    names = [f"t{number}" for number in range(1000)]
    with Recorder(tmp_path, clock=ManualClock(0)) as recorder:
        cache = recorder._engine.storage.files.indexes
        for time in range(3):
            recorder.extend(Rows(names, np.full(1000, time), {"x": np.zeros(1000)}, np.arange(1000)))
            checkpoint(recorder)
        assert len(recorder.read("t7")) == 3
        assert 100_000 < cache.nbytes <= 150_000
        recorder.delete_thing("t7")  # so that every segment is written anew
        checkpoint(recorder)
        assert cache.nbytes == 0


def test_a_read_opens_only_the_segments_of_its_time_beside_wrong_clocks(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "mergeable", lambda *_: 0)
    with Recorder(tmp_path) as recorder:
        for day in range(20):
            for thing, start in ("unset", 0), ("right", 1.7e9), ("ahead", 6e9):
                recorder.thing(thing).extend(start + 86_400 * day + np.arange(10), {"x": [day] * 10})
            checkpoint(recorder)
    opened, read = set(), directory.SealedFile.read
    monkeypatch.setattr(
        directory.SealedFile, "read", lambda file, *place: opened.add(file) or read(file, *place)
    )
    with Recorder(tmp_path) as recorder:
        found = recorder.read("*", start=1.7e9 + 86_400 * 7, end=1.7e9 + 86_400 * 8)
        assert ([entry.values["x"] for entry in found], len(opened)) == ([7] * 10, 1)


def test_no_sample_hides_in_a_segments_gap(tmp_path):
    chance = np.random.default_rng(3)
    times = np.rint(chance.choice(chance.uniform(-8e9, 8e9, 12), 300) + chance.normal(0, 1e5, 300))
    with Recorder(tmp_path) as recorder:
        recorder.extend(Rows([*"abc"], times, {"x": times}, chance.integers(0, 3, 300)))
    with Recorder(tmp_path) as recorder:
        for time in times:
            assert {entry.values["x"] for entry in recorder.read("*", start=time, end=time + 1e-6)} == {time}


def test_a_sync_does_not_list_the_directory(tmp_path, monkeypatch):
    with Recorder(tmp_path) as recorder:
        recorder.thing("a").set("x", 0)
        recorder.sync()
        listings, names = [], directory.Files.names
        monkeypatch.setattr(directory.Files, "names", lambda *given: listings.append(given) or names(*given))
        recorder.thing("a").set("x", 1)
        recorder.sync()
        assert not listings
