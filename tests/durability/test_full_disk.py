"""A disk that is really full: a small tmpfs, mounted in a namespace that only the test's process sees."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.durability.ledger import Ledger, check, lap, poll, write
from thinghistory import ManualClock, Recorder


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def live_through_it(disk):
    ledger, clock, directory = Ledger(), ManualClock(0), disk / "data"
    with Recorder(directory, clock=clock) as recorder:
        lap(recorder, clock, ledger)
        fill(disk / "filler")
        while len(ledger.refused) < 3:
            write(recorder, ledger, "set")
        write(recorder, ledger, "extend", 20_000)
        assert len(ledger.refused) == 20_003
        poll(recorder, ledger, "raw", 10, clear=True)
    for _ in range(3):
        fill(disk / "filler")
        with Recorder(directory, clock=clock) as recorder:
            cleared = ledger.cleared["raw"]
            assert len(recorder.read("t*")) == len(ledger.kept)
            poll(recorder, ledger, "raw", 10, clear=True)
            assert ledger.cleared["raw"] == cleared + 10
            lap(recorder, clock, ledger)
    fill(disk / "filler")
    with Recorder(directory, clock=clock) as recorder:
        (disk / "filler").unlink()
        refused = len(ledger.refused)
        lap(recorder, clock, ledger)
        assert len(ledger.refused) == refused
    with Recorder(directory, clock=clock) as recorder:
        fill(disk / "filler")
    with Recorder(directory, clock=clock) as recorder:
        cleared = ledger.cleared["raw"]
        poll(recorder, ledger, "raw", 10, clear=True)
        assert ledger.cleared["raw"] == cleared + 10
    (disk / "filler").unlink()
    check(directory, ledger)


def test_a_full_disk(tmp_path):
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode
    ):
        pytest.skip("mounting a small disk needs Linux with user namespaces")
    script = 'mount -t tmpfs -o size=24m tmpfs "$1" && exec "$2" -m tests.durability.test_full_disk "$1"'
    command = ["unshare", "-rm", "sh", "-c", script, "sh", tmp_path, sys.executable]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    live_through_it(Path(sys.argv[1]))
