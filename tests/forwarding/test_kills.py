"""The real commands, killed."""

import random
import signal
import subprocess
import sys
import time

import pytest
import yaml

from tests.forwarding.helpers import START
from tests.server.helpers import COMMAND, Process
from tests.waiting import eventually
from thinghistory import HistoryParameters, Recorder
from thinghistory.forwarding import stored_status

EVENTS = 300

KILLED_AT_A_MARK = """
import os, sys
from thinghistory.cli.main import main
from thinghistory.store import playback

def mark(ledger, ids, real=playback.Ledger.mark, calls=[]):
    calls.append(ids)
    if len(calls) < 3 or when == "after":
        real(ledger, ids)
    if len(calls) == 3:
        os.kill(os.getpid(), 9)

when, playback.EVENTS_A_PAGE, playback.Ledger.mark = sys.argv.pop(1), 50, mark
main()
"""


def cloud(listener, **settings):
    least = {"name": "cloud", "entity-id": 22, "data-type": "json", "listener-url": listener.url}
    return least | {"completion-size": 7, "completion-timeout": 20} | settings


def test_everything_arrives_once_and_in_order_over_a_bad_uplink(tmp_path, listener):
    dice, moods = random.Random(8), random.Random(9)

    def moody(request):
        time.sleep(moods.choice([0, 0, 0.03]))
        return moods.choice([200] * 12 + [None, None, 401, 503, (429, {"Retry-After": "0.1"})])

    listener.answer = moody
    config = {"consumers": [{"token": "raw", "things": "*"}], "aggregators": [cloud(listener, source="raw")]}
    numbers = range(4 * 40)
    with Process(tmp_path / "data", config) as service:
        for number in numbers:
            update = {"thing": f"t{number % 3}", "values": {"n": number}}
            assert service.client.post("/api/updates", json=update).status_code == 204
            assert service.client.post("/api/aggregators?id=22", json=number).status_code == 202
            if number in (50, 100):
                listener.stop() if number == 50 else listener.start()
            if number % 40 == 39:
                time.sleep(dice.uniform(0, 0.3))
                service.kill()
                service.start()
        listener.answer = lambda request: 200
        eventually(lambda: not stored_status(tmp_path / "data")[0]["queued"])
    arrived = listener.messages()
    assert [each for each in arrived if isinstance(each, int)] == list(numbers)
    entries = [each for each in arrived if isinstance(each, dict)]
    assert [entry["sequence"] - 1 for entry in entries] == list(numbers)
    for thing in range(3):
        assert [each["values"]["n"] for each in entries if each["thing"] == f"t{thing}"] == [
            *numbers[thing::3]
        ]


@pytest.fixture
def directory(tmp_path, listener):
    with Recorder(tmp_path / "data") as recorder:
        recorder.register(
            "*", HistoryParameters(sampling_window=1, maintain_history_store=True), token="seconds"
        )
        recorder.thing("t").extend(range(START, START + EVENTS), {"n": range(EVENTS)})
        recorder.close_windows()
        recorder.drain()
    (tmp_path / "config.yml").write_text(yaml.safe_dump({"aggregators": [cloud(listener)]}))
    return tmp_path / "data"


def play(directory, *options, command=COMMAND):
    place = () if "--url" in options else ("--config", directory.with_name("config.yml"))
    arguments = [*command, "playback", directory, "--target", "cloud", *place, *options]
    return subprocess.run(arguments, capture_output=True, text=True)


def played(listener):
    return [message["event"]["n"] for message in listener.messages()]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_playback_that_is_killed_half_way_goes_on(directory, listener, when):
    killed = play(directory, command=[sys.executable, "-c", KILLED_AT_A_MARK, when])
    assert killed.returncode == -signal.SIGKILL
    assert play(directory).stdout == "Played 150 events to cloud.\n"
    assert played(listener) == list(range(EVENTS))


def test_the_command_says_what_a_dead_listener_leaves_queued(directory, listener):
    listener.stop()
    result = play(directory, "--patience", "0.1", "--end-date", "2024-05-01T10:01")
    assert result.returncode == 1 and "still has 60 queued" in result.stderr
    assert play(directory, "--count-only").stdout == "240\n"


def test_the_command_plays_through_a_running_service(directory, listener):
    with Process(directory, {"aggregators": [cloud(listener)]}) as service:
        assert "--url" in play(directory).stderr
        result = play(directory, "--url", service.url, "--containers", "seconds,other")
        assert result.stdout == "The service has queued 300 events.\n"
        eventually(lambda: played(listener) == list(range(EVENTS)))
