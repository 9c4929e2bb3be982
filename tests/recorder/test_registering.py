"""Recording goes on while a new registration reads the history, and the registration misses none of it."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.durability.ledger import checkpoint
from tests.recorder.helpers import minutes, polled, put
from thinghistory import HistoryParameters, ManualClock, Recorder, ThingHistoryError
from thinghistory.core.backfill import Backfill
from thinghistory.disk import storage

PARAMETERS = [
    HistoryParameters(),
    HistoryParameters(changes_only=True, report_initial_values=True),
    HistoryParameters(changes_only=True, ignore_existing_history=True),
    minutes("n", "sum", "first"),
    minutes("n", "time_avg", "increase", properties=["x", "z"]),
    minutes("n", "time_avg", "increase", ignore_existing_history=True),
]


@pytest.fixture
def meanwhile(monkeypatch):
    """Has another thread do something during the next registration, once that has read the history."""
    jobs, seed = [], Backfill.seed

    def seed_later(seeding):
        if jobs:
            thread = threading.Thread(target=jobs.pop(), daemon=True)
            thread.start()
            thread.join(20)
            assert not thread.is_alive(), "the registration holds the recorder up"
        return seed(seeding)

    monkeypatch.setattr(Backfill, "seed", seed_later)
    return jobs.append


def work(recorder, seed, things, names):
    """Values from the last minutes and the next, in any order."""
    dice = random.Random(seed)
    for _ in range(40):
        values = {name: dice.randrange(4) for name in dice.sample(names, dice.randint(1, 2))}
        recorder.thing(dice.choice(things)).update(values, at=dice.randrange(300, 700))
        if dice.random() < 0.1:
            checkpoint(recorder)


def outcome(directory, seed, parameters, meanwhile):
    clock = ManualClock(600)
    with Recorder(directory, clock=clock) as recorder:
        recorder.register("other", parameters, token="sharing the feed")
        work(recorder, seed, ["a", "b", "other"], ["x", "y"])

        def more():
            work(recorder, seed + 100, ["a", "b", "c", "other"], ["x", "y", "z"])
            if seed % 2 and parameters.sampling_window:
                recorder.delete_thing("b")

        if meanwhile:
            meanwhile(more)
        recorder.register("?", parameters, token="t")
        if not meanwhile:
            more()
    with Recorder(directory, clock=clock) as recorder:
        work(recorder, seed + 200, ["a", "b", "c", "other"], ["x", "y", "z"])
        recorder.close_windows()
        entries = [entry for each in recorder.consumers() for entry in each.get_thing_history(0)]
    if parameters.sampling_window:
        return {(e.thing, e.time, key): value for e in entries for key, value in e.values.items()}
    return [(entry.sequence, entry.thing, entry.time, entry.values) for entry in entries]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("parameters", PARAMETERS)
def test_it_is_as_if_the_registration_had_come_first(tmp_path, monkeypatch, meanwhile, parameters, seed):
    monkeypatch.setattr(storage, "_INLINE_PROPERTIES", 10)
    expected = outcome(tmp_path / "after", seed, parameters, None)
    found = outcome(tmp_path / "during", seed, parameters, meanwhile)
    assert found == (pytest.approx(expected) if parameters.sampling_window else expected)


def test_two_threads_that_register_one_token_get_one_registration(recorder, meanwhile):
    put(recorder, (1, 1))
    meanwhile(lambda: recorder.register("nothing yet", token="t"))
    with pytest.raises(ValueError, match="is registered with things"):
        recorder.register("a", token="t")
    with ThreadPoolExecutor(4) as threads:
        consumers = set(threads.map(lambda _: recorder.register("a", token="u"), range(8)))
    assert [polled(consumer) for consumer in consumers] == [[(1, {"x": 1})]]


def test_closing_ends_a_registration_that_is_reading(tmp_path, monkeypatch):
    recorder, past = Recorder(tmp_path), Backfill._past_updates
    put(recorder, (1, 1))
    closing = threading.Thread(target=recorder.close)

    def endless(seeding, series):
        closing.start()
        while True:
            yield from past(seeding, series)

    monkeypatch.setattr(Backfill, "_past_updates", endless)
    with pytest.raises(ThingHistoryError, match="closed"):
        recorder.register("a", token="t")
    closing.join()
    with Recorder(tmp_path) as reopened:
        assert (reopened.consumers(), len(reopened.read("a"))) == ([], 1)
