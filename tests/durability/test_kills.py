"""A real process, killed at random; and others reading its directory meanwhile."""

import pickle
import random
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.durability.ledger import PARAMETERS, Ledger, check, numbers_in
from thinghistory import Recorder, StorageError, backup, verify


def listen(stream, ledger):
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            match pickle.load(stream):
                case ["registered"]:
                    ledger.registered = set(PARAMETERS)
                case "trying", numbers:
                    ledger.tried = numbers.stop
                    ledger.batches.append(set(numbers))
                case "kept", numbers:
                    ledger.kept.update(numbers)
                case "handed", token, entry:
                    if ledger.handed.setdefault((token, entry.sequence), entry) != entry:
                        ledger.handed[token, entry.sequence] = "two contents"
                case "cleared", token, sequence:
                    ledger.cleared[token] = sequence


@contextmanager
def recording(directory, ledger):
    command = [sys.executable, "-m", "tests.durability.child", str(directory), str(ledger.tried)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
        assert pickle.load(child.stdout) == ("opening",)
        (listener := threading.Thread(target=listen, args=[child.stdout, ledger])).start()
        try:
            yield child
            assert child.poll() is None
        finally:
            child.kill()
            listener.join()


def test_killed_at_random_moments(tmp_path):
    ledger, choose = Ledger(), random.Random(1)
    for kill in range(24):
        with recording(tmp_path / "live", ledger):
            time.sleep(choose.uniform(0, 0.06 if kill % 2 else 0.4))  # the short lives end during recovery
        if kill % 4 == 3:
            check(shutil.copytree(tmp_path / "live", tmp_path / str(kill)), ledger)
    assert len(ledger.kept) > 500
    assert ledger.cleared


def test_beside_a_live_writer(tmp_path):
    ledger, live, copies = Ledger(), tmp_path / "live", []
    with recording(live, ledger) as child:
        while not ledger.kept:
            time.sleep(0.01)
        with pytest.raises(StorageError, match=f"process {child.pid} on .*read_only=True"):
            Recorder(live)
        with Recorder(live, read_only=True) as reader:
            for lap in range(6):
                promised = ledger.copy()
                assert promised.kept <= set(numbers_in(reader.read("t*")))
                assert verify(live).damage == []
                backup(live, tmp_path / str(lap))
                copies.append((tmp_path / str(lap), promised))
            for change in lambda: reader.thing("t0").set("x", 1.0), reader.consumer("raw").get_thing_history:
                with pytest.raises(StorageError, match="read-only"):
                    change()
    for copy, promised in copies:
        later = ledger.copy()
        with Recorder(
            copy, read_only=True
        ) as reader:  # the writer went on to number entries that the copy lacks
            last = {each["token"]: each["sequence"] for each in reader.status()["consumers"]}
        later.handed = {key: entry for key, entry in ledger.handed.items() if key[1] <= last[key[0]]}
        check(copy, promised, later)
