"""Power cuts, in which each unsynced page and name lands or not; a torn journal; and failing calls."""

import errno
import random
import shutil
from itertools import count
from pathlib import Path

import pytest

from tests.durability.ledger import Ledger, attempt, check, checkpoint, lap, poll, register, write
from thinghistory import ManualClock, Recorder, StorageError
from thinghistory.disk import storage
from thinghistory.disk.checkpoint import Checkpoint
from thinghistory.disk.files import system

pytestmark = pytest.mark.usefixtures("one_thread")

CALLS = ["create", "write", "allocate", "truncate", "sync", "sync_directory", "rename", "remove"]


def intercept(patch, before):
    def wrap(name, call):
        return lambda *arguments: (before(name, *arguments), call(*arguments))[1]

    for name in CALLS:
        patch.setattr(system, name, wrap(name, getattr(system, name)))


def workload(directory, ledger, synced=lambda: None):
    clock = ManualClock(0)
    for _ in range(2):
        try:
            recorder = Recorder(directory, clock=clock, sync_interval="1h")
        except StorageError:
            continue
        with recorder:
            lap(recorder, clock, ledger, 4)
            if checkpoint(recorder):
                synced()
            lap(recorder, clock, ledger, 4)
            if attempt(recorder.sync):
                synced()
            lap(recorder, clock, ledger, 4)


class Disk:
    """What is sure to be on the disk, beside the real files, which stand for the page cache."""

    def __init__(self, directory):
        self.directory, self.contents, self.names, self.gone = directory, {}, set(), {}

    def before(self, call, first, *rest):
        if call == "sync":
            self.contents[Path(first.name).name] = Path(first.name).read_bytes()
        elif call == "sync_directory":
            self.names, self.gone = {path.name for path in first.iterdir()}, {}
        elif call in ("rename", "remove") and first.exists():
            self.gone[first.name] = first.read_bytes()
            if call == "rename":
                self.contents[rest[0].name] = self.contents[first.name]

    def cut(self, target, choose):
        target.mkdir()
        page, share = choose.choice([512, 4096]), choose.choice([0, 0.5, 0.9, 1])
        cached = {path.name: path.read_bytes() for path in self.directory.iterdir()}
        for name, new in (self.gone | cached).items():
            if (name in self.names and name in cached) or choose.random() < 0.7:
                old = self.contents.get(name, b"")
                size = len(choose.choice([old, new, new]))
                versions = (new if choose.random() < share else old for _ in count())
                pages = (next(versions)[at : at + page].ljust(page, b"\0") for at in range(0, size, page))
                (target / name).write_bytes(b"".join(pages)[:size])


@pytest.mark.parametrize("seed", range(2))
def test_a_power_cut_before_any_call(tmp_path, monkeypatch, seed):
    ledger, disk, choose, cuts, promised = (
        Ledger(),
        Disk(tmp_path / "live"),
        random.Random(seed),
        [],
        [Ledger()],
    )

    def before(call, *arguments):
        if call != "write" or choose.random() < 0.3:
            disk.cut(target := tmp_path / str(len(cuts)), choose)
            cuts.append((target, promised[-1], ledger.copy()))
        disk.before(call, *arguments)

    with monkeypatch.context() as patch:
        intercept(patch, before)
        workload(disk.directory, ledger, lambda: promised.append(ledger.copy()))
    assert len(cuts) > 100
    for cut in cuts:
        check(*cut)


@pytest.mark.parametrize("seed", range(2))
def test_a_power_cut_while_calls_race_a_checkpoint(tmp_path, monkeypatch, seed):
    """Between any two of the checkpoint's calls, another thread may write, poll, clear, register or sync."""
    ledger, disk, choose, clock = Ledger(), Disk(tmp_path / "live"), random.Random(seed), ManualClock(0)
    cuts, promised, unlocked = [], [Ledger()], [False]

    def race():
        write(recorder, ledger, choose.choice(["set", "update"]))
        write(recorder, ledger, "extend", 3)
        poll(recorder, ledger, choose.choice(["raw", "windows"]), 3, clear=choose.random() < 0.5)
        if choose.random() < 0.3:
            register(recorder, ledger)
            recorder.sync()
            promised.append(ledger.copy())

    def before(call, *arguments):
        if unlocked[-1]:
            unlocked.append(False)
            race()
            unlocked.pop()
        if len(unlocked) > 1 and (call != "write" or choose.random() < 0.2):
            disk.cut(target := tmp_path / str(len(cuts)), choose)
            cuts.append((target, promised[-1], ledger.copy()))
        disk.before(call, *arguments)

    def racing(step):
        return lambda self: (unlocked.append(True), step(self), unlocked.pop())

    with monkeypatch.context() as patch:
        intercept(patch, before)
        with (
            Recorder(disk.directory, clock=clock, sync_interval="1h") as recorder,
            monkeypatch.context() as steps,
        ):
            for name in "write", "sweep":
                steps.setattr(Checkpoint, name, racing(getattr(Checkpoint, name)))
            for _ in range(2):
                lap(recorder, clock, ledger, 4)
                recorder._engine.storage.log.folds += storage._LOG_FOLDS
                clock.advance(0)  # which writes the checkpoint that is now due
    assert len(cuts) > 40
    assert len(promised) > 3
    for cut in cuts:
        check(*cut)
    check(disk.directory, ledger)


@pytest.mark.parametrize("lasting", [1, 25])
def test_an_error_at_each_call_in_turn(tmp_path, monkeypatch, lasting):
    refused = 0
    for failing in count(0, 1 if lasting == 1 else 5):
        calls, ledger = count(), Ledger()

        def before(*_, calls=calls, failing=failing):
            if failing <= next(calls) < failing + lasting:
                raise OSError(errno.EIO, "Input/output error")

        with monkeypatch.context() as patch:
            patch.setattr(system, "sync", lambda file: None)  # no power is cut here
            intercept(patch, before)
            workload(tmp_path / "live", ledger)
        if lasting > 1:
            ledger.cleared = {}  # a position that could not be written is lost, and the entries come again
        check(tmp_path / "live", ledger)
        shutil.rmtree(tmp_path / "live")
        refused += bool(ledger.refused)
        if next(calls) <= failing:
            break
    assert refused > 5


@pytest.mark.parametrize("kind", ["journal", "log"])
def test_the_tail_cut_at_every_byte(tmp_path, monkeypatch, kind):
    ledger, live = Ledger(), tmp_path / "live"
    monkeypatch.setattr(system, "sync", lambda file: None)
    with Recorder(live, clock=ManualClock(0)) as recorder:
        register(recorder, ledger)
        for how in "set", "set", "update", "update":
            write(recorder, ledger, how)
        recorder.sync()
        promised, start = ledger.copy(), {"log": recorder._engine.storage.log._end, "journal": 0}[kind]
        if kind == "log":
            write(recorder, ledger, "extend", 2)
        for how in "set", "update", "set":
            write(recorder, ledger, how)
        end = {"log": start + 520, "journal": 300}[kind]
        shutil.copytree(live, tmp_path / "image")
    [name] = [path.name for path in (tmp_path / "image").glob(f"{kind}-*")]
    data, counts = (tmp_path / "image" / name).read_bytes(), []
    for length in range(start, end):
        shutil.copytree(tmp_path / "image", target := tmp_path / "cut")
        (target / name).write_bytes(data[:length])
        with Recorder(target, read_only=True) as reader:
            counts.append(len(reader.read("*")))
        if length % 8 == 3 or counts[-1] != counts[max(len(counts) - 2, 0)]:
            check(target, promised, ledger)
        shutil.rmtree(target)
    assert counts == sorted(counts)
    assert counts[0] < counts[-1]
