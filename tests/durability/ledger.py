"""A workload that notes what it was promised, and the check that a directory keeps those promises.

Value number n is recorded at n seconds, as n itself, so a value that was invented or moved shows.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from thinghistory import HistoryParameters, ManualClock, Recorder, StorageError, verify

WINDOWS = HistoryParameters(sampling_window=10, cooldown_period=1, compute=["n", "sum", "increase"])
PARAMETERS = {"raw": HistoryParameters(), "windows": WINDOWS}


@dataclass
class Ledger:
    tried: int = 0
    kept: set = field(default_factory=set)  # numbers whose call returned
    refused: set = field(default_factory=set)  # numbers whose call raised
    batches: list = field(default_factory=list)  # numbers that are kept all or none
    registered: set = field(default_factory=set)
    handed: dict = field(default_factory=dict)  # (token, sequence): entry
    cleared: dict = field(default_factory=dict)  # token: sequence

    def copy(self):
        return Ledger(**{name: copy.copy(value) for name, value in vars(self).items()})


def attempt(call, *arguments, **options):
    """Whether the call got past the disk."""
    with suppress(StorageError):
        call(*arguments, **options)
        return True
    return False


def write(recorder, ledger, how, count=1):
    numbers = range(ledger.tried, ledger.tried + count)
    ledger.tried += count
    ledger.batches.append(set(numbers))
    thing, number = recorder.thing(f"t{numbers[0] % 2}"), numbers[0]
    if how == "set":
        done = attempt(thing.set, "x", float(number), float(number))
    elif how == "update":
        done = attempt(thing.update, {"x": float(number), "text": f"<{number}>" * (number % 40)}, number)
    else:
        done = attempt(thing.extend, np.array(numbers), {"x": np.array(numbers, float)})
    (ledger.kept if done else ledger.refused).update(numbers)


def register(recorder, ledger):
    for token, parameters in PARAMETERS.items():
        if attempt(recorder.register, "t*", parameters, token=token):
            ledger.registered.add(token)


def poll(recorder, ledger, token, count, *, clear):
    if token not in ledger.registered:
        return
    with suppress(StorageError):
        batch = recorder.consumer(token).get_thing_history(count)
        for entry in batch:
            assert ledger.handed.setdefault((token, entry.sequence), entry) == entry
        if clear and batch:
            recorder.consumer(token).clear_history()
            ledger.cleared[token] = batch[-1].sequence


def lap(recorder, clock, ledger, size=12):
    """A little of everything."""
    register(recorder, ledger)
    for how in ["set", "update", "set"] * size:
        write(recorder, ledger, how)
    poll(recorder, ledger, "raw", 5, clear=True)
    write(recorder, ledger, "extend", 25 * size)
    clock.advance(0.6)
    for how in ["update", "set"] * size:
        write(recorder, ledger, how)
    clock.advance(0.6)
    poll(recorder, ledger, "windows", 3, clear=True)
    poll(recorder, ledger, "raw", 4, clear=False)


def checkpoint(recorder):
    recorder._engine.storage.stale = True
    return attempt(recorder.sync)


def numbers_in(entries):
    for entry in entries:
        number = entry.time_ns // 10**9
        assert entry.values in ({"x": number}, {"x": number, "text": f"<{number}>" * (number % 40)})
    return [entry.time_ns // 10**9 for entry in entries]


def check(directory, promised, everything=None):
    """`promised` is the ledger as far as it must have been kept; `everything`, as far as it went."""
    everything = everything or promised
    if any(directory.glob("checkpoint-*")):
        assert verify(directory).damage == []
    with Recorder(directory, clock=ManualClock(0)) as recorder:
        assert {consumer.token for consumer in recorder.consumers()} >= promised.registered
        history = numbers_in(recorder.read("t*"))
        held = set(history)
        assert len(history) == len(held)
        assert promised.kept <= held <= set(range(everything.tried)) - everything.refused
        assert all(batch <= held or not batch & held for batch in everything.batches)
        recorder.thing("t0").set("x", float(10**6), 10**6)
        entries = {token: _drain(recorder, token, promised, everything) for token in PARAMETERS}
        assert sorted(numbers_in(entries["raw"])) == sorted([*history, 10**6])
        newest = {(entry.thing, entry.time): entry.values for entry in entries["windows"]}
        assert newest == {(entry.thing, entry.time): entry.values for entry in recorder.read("t*", WINDOWS)}
    assert verify(directory).ok


def _drain(recorder, token, promised, everything):
    """All the consumer's entries: those it cleared before, and those that come now."""
    consumer = recorder.register("t*", PARAMETERS[token], token=token)
    recorder.close_windows()
    cleared, batch = consumer.status()["cleared"], consumer.get_thing_history(0)
    assert cleared >= promised.cleared.get(token, 0)
    assert (batch.lost, batch.sequences.tolist()) == (0, list(range(cleared + 1, cleared + 1 + len(batch))))
    entries = [*(everything.handed[token, sequence] for sequence in range(1, cleared + 1)), *batch]
    for (owner, sequence), entry in everything.handed.items():
        assert owner != token or entries[sequence - 1] == entry
    return entries
