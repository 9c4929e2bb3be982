"""A disk that is really full: a small tmpfs, mounted in a namespace that only the test's process sees."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.durability.ledger import Ledger, check, lap, poll, write
from thinghistory import ManualClock, Recorder, verify
from thinghistory.disk.wal.log import LEAST_RESERVE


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


def poll_and_clear(disk, token, **options):
    """Gives the first uncleared sequence, on each of two openings of the full disk."""
    firsts = []
    for _ in range(2):
        fill(disk / "filler")
        with Recorder(disk / "data", clock=ManualClock(1_700_000_400), **options) as recorder:
            firsts.append(recorder.consumer(token).get_thing_history(1, clear=True)[0].sequence)
    (disk / "filler").unlink()
    assert verify(disk / "data").ok
    return firsts


def killed(disk):
    with Recorder(disk / "live", clock=ManualClock(0)) as recorder:
        recorder.register("a", token="raw")
        recorder.thing("a").extend([0, 1, 2], {"x": [0, 1, 2]})
        return shutil.copytree(disk / "live", disk / "data")


def open_format_1(disk):
    shutil.copytree(Path(__file__).with_name("format-1"), disk / "data")
    [log] = disk.glob("data/log-*")
    log.write_bytes(log.read_bytes() + bytes(LEAST_RESERVE))  # it is stored without its reserve
    first, second = poll_and_clear(disk, "changes")
    assert second == first + 1


def open_with_a_lower_limit(disk):
    killed(disk)
    assert poll_and_clear(disk, "raw", history_limit=100_000) == [1, 2]


def open_with_a_torn_log(disk):
    [log] = killed(disk).glob("log-*")
    log.write_bytes(log.read_bytes()[:-1] + b"?")
    assert poll_and_clear(disk, "raw") == [1, 1]


@pytest.mark.parametrize(
    "scenario", [live_through_it, open_format_1, open_with_a_lower_limit, open_with_a_torn_log]
)
def test_a_full_disk(tmp_path, scenario):
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode
    ):
        pytest.skip("mounting a small disk needs Linux with user namespaces")
    script = 'mount -t tmpfs -o size=24m tmpfs "$1" && exec "$2" -m "$3" "$4" "$1"'
    arguments = tmp_path, sys.executable, "tests.durability.test_full_disk", scenario.__name__
    command = ["unshare", "-rm", "sh", "-c", script, "sh", *arguments]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
