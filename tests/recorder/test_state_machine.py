"""Random runs of the whole recorder beside the plain model."""

import math
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import attrs
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.recorder import model
from tests.recorder.model import SECOND, assert_same_values
from thinghistory import HistoryParameters, ManualClock, Recorder, verify

START = 1_698_541_180 * SECOND  # 20 s before the clocks go back in Berlin
THINGS = {"a/1": {"a/1"}, "a/2": {"a/2"}, "a/*": {"a/1", "a/2"}, "*": {"a/1", "a/2", "b"}}
PLAIN = ["avg", "min", "max", "n", "sum", "std", "first"]
CARRYING = [["time_avg", "integral", "coverage"], ["increase"], ["duration", "starts"], ["starts"]]
OWN_KEYS = [model.SUFFIXES[name] for name in PLAIN]  # which need no value from before their window

things = st.sampled_from(["a/1", "a/1", "a/2", "b"])
names = st.sampled_from(["x", "x", "y", "z"])
times = st.integers(-60, 179).map(lambda halves: START + halves * SECOND // 2)
values = st.one_of(
    st.sampled_from([0.0, 1.0, 2.0, 5.0, 95.0, 100.0, 101.0]),
    st.floats(-1000, 1000).map(lambda number: round(number, 2)),
    st.sampled_from(
        [None, math.nan, math.inf, "unavailable", "on", True, False, 7, -3, b"\0", [1, {"k": None}]]
    ),
)
windowed = st.builds(
    HistoryParameters,
    sampling_window=st.sampled_from([7, 10, 20]),
    timezone=st.sampled_from(["UTC", "Europe/Berlin", "Asia/Kathmandu"]),
    cooldown_period=st.sampled_from([None, None, 1, 12]),
    compute=st.sampled_from(
        [(), PLAIN, [*PLAIN, "median", "p90", "angle_avg"], *CARRYING, sorted(model.SUFFIXES)]
    ),
    fill=st.sampled_from([None, None, None, "previous"]),
    properties=st.sampled_from([None, None, ["x"], ["x", "y"]]),
    max_hold=st.sampled_from([None, 4]),
    meter=st.sampled_from(["total", "total", "resetting", "net"]),
    report_unchanged_properties=st.sampled_from([False, False, True]),
    ignore_existing_history=st.sampled_from([False, False, True]),
)
unwindowed = st.builds(HistoryParameters, properties_to_exclude=st.sampled_from([(), ["y"]]))


def only(values, *suffixes):
    return {key: value for key, value in values.items() if key.endswith(suffixes)}


def carries(parameters):
    return model.holds(parameters) or bool({"increase", "starts"} & set(parameters.compute))


class InMemory(RuleBasedStateMachine):
    directory = history_limit = None
    stepped = False

    def __init__(self):
        super().__init__()
        self.clock = ManualClock(START // SECOND)
        self.recorder = Recorder(self.directory, clock=self.clock, history_limit=self.history_limit)
        self.samples, self.current, self.order = [], {}, 0
        self.expected, self.got, self.cleared = {}, {}, {}

    def teardown(self):
        try:
            self.close_windows()
        finally:
            self.recorder.close()

    def arrived(self, thing, update, time):
        samples = [model.Sample(thing, name, time, self.order, value) for name, value in update.items()]
        self.samples, self.order = self.samples + samples, self.order + 1
        for sample in samples:
            held = self.current.get((thing, sample.name))
            if not held or time >= held.time or held.time > self.clock.time_ns():
                self.current[thing, sample.name] = sample
        for registration in self.expected.values():
            registration.arrive(samples, self.clock.monotonic_ns())

    @initialize(first=windowed, second=windowed | unwindowed)
    def begin(self, first, second):
        self.register("*", first)
        self.register("a/*", second)

    @precondition(lambda self: len(self.expected) < 5)
    @rule(pattern=st.sampled_from(sorted(THINGS)), parameters=windowed | unwindowed)
    def register(self, pattern, parameters):
        token = f"consumer {len(self.expected)}"
        self.recorder.register(pattern, parameters, token=token)
        registration = self.expected[token] = model.Registration(THINGS[pattern], parameters)
        self.got[token], self.cleared[token] = [], 0
        if parameters.ignore_existing_history:
            registration.floor = self.order
        else:
            registration.begin(self.samples, self.clock.monotonic_ns(), self.clock.time_ns())

    @rule(data=st.data(), parameters=windowed | windowed | unwindowed)
    def replace(self, data, parameters):
        """What had closed stays. Open windows go on, unless nothing of them is selected."""
        token = data.draw(st.sampled_from(sorted(self.expected)))
        old, consumer = self.expected[token], self.recorder.consumer(token)
        self.drain(token)
        self.recorder.register(consumer.status()["things"], parameters, token=token, replace=True)
        self.take(token, 0)
        floor = old.floor if old.size else self.order
        new = self.expected[token] = model.Registration(old.things, parameters, floor, len(self.got[token]))
        if new.size and old.size and old.replaced_at is None and not self.history_limit:
            both = (s for s in new.own(old.own(self.samples)) if s.order >= floor)
            still_open = (
                s for s in both if (s.thing, model.bounds(old.parameters, s.time)[0]) in old.deadlines
            )
            new.touched = {(s.thing, model.bounds(parameters, s.time)[0]) for s in still_open}

    @rule(thing=things, many=st.lists(st.tuples(names, values, times), min_size=1, max_size=6))
    def set(self, thing, many):
        for name, value, time in many:
            self.recorder.thing(thing).set(name, value, time / SECOND)
            self.arrived(thing, {name: value}, time)

    @rule(thing=things, update=st.dictionaries(names, values, min_size=1), time=times)
    def update(self, thing, update, time):
        self.recorder.thing(thing).update(update, at_ns=time)
        self.arrived(thing, update, time)

    @rule(thing=things, rows=st.lists(st.tuples(times, values, st.floats(0, 200), st.booleans()), max_size=8))
    def extend(self, thing, rows):
        stamps, xs, ys, absent = zip(*rows, strict=True) if rows else ((),) * 4
        columns = {"x": list(xs), "y": np.ma.MaskedArray(ys, absent, float)}
        self.recorder.thing(thing).extend(np.array(stamps, "datetime64[ns]"), columns)
        for time, x, y, no_y in rows:
            self.arrived(thing, {"x": x} if no_y else {"x": x, "y": y}, time)

    @rule(seconds=st.sampled_from([0.5, 1, 4, 5, 11, 30]))
    def advance(self, seconds):
        self.clock.advance(seconds)
        for registration in self.expected.values():
            registration.close(self.samples, self.clock.monotonic_ns())

    @rule(seconds=st.sampled_from([-300, -20, 20, 300]))
    def step_the_clock(self, seconds):
        self.clock.step(seconds)
        self.stepped = True

    @rule(thing=things)
    def delete_thing(self, thing):
        self.recorder.delete_thing(thing)
        self.samples = [sample for sample in self.samples if sample.thing != thing]
        self.current = {key: sample for key, sample in self.current.items() if key[0] != thing}
        for token, registration in self.expected.items():
            registration.forget(thing)
            self.drain(token)
            self.got[token] = [
                attrs.evolve(e, thing="deleted") if e.thing == thing else e for e in self.got[token]
            ]
            registration.entries = [entry for entry in registration.entries if entry[0] != thing]

    @rule(thing=things)
    def current_values(self, thing):
        expected = {name: sample.value for (owner, name), sample in self.current.items() if owner == thing}
        assert_same_values(self.recorder.thing(thing).values, expected)
        assert self.recorder.things() == sorted({thing for thing, _ in self.current})

    def take(self, token, count):
        """An entry that comes again is the same as before."""
        got, batch = self.got[token], self.recorder.consumer(token).get_thing_history(count)
        assert batch.lost == 0
        for entry in batch:
            assert self.cleared[token] < entry.sequence <= len(got) + 1
            if entry.sequence > len(got):
                got.append(entry)
            before = got[entry.sequence - 1]  # its thing may have been deleted since, and its zone replaced
            assert repr(attrs.evolve(entry, thing=before.thing, zone=before.time.tzinfo)) == repr(
                attrs.evolve(before, zone=before.time.tzinfo)
            )
        return batch

    def drain(self, token):
        assert self.take(token, 0).pending == 0
        registration = self.expected[token]
        if registration.size and (carries(registration.parameters) or registration.replaced_at is not None):
            return  # more windows close than the model's timers say, so `close_windows` checks these
        for thing in THINGS["*"]:
            ours = [entry for entry in self.got[token][registration.replaced_at :] if entry.thing == thing]
            theirs = [entry for entry in registration.entries if entry[0] == thing]
            assert [(e.time_ns, e.revised, e.partial) for e in ours] == [(e[1], e[3], False) for e in theirs]
            for entry, expected in zip(ours, theirs, strict=True):
                assert_same_values(entry.values, expected[2])

    @rule(data=st.data(), count=st.integers(1, 3), then=st.sampled_from(["clear", "restart", "drain"]))
    def poll(self, data, count, then):
        token = data.draw(st.sampled_from(sorted(self.expected)))
        batch = self.take(token, count)
        assert len(batch) == count or batch.pending == 0
        if then == "clear" and batch:
            self.recorder.consumer(token).clear_history()
            self.cleared[token] = batch[-1].sequence
        elif then == "restart":
            self.recorder.consumer(token).restart_history()
        else:
            self.drain(token)

    @rule()
    def close_windows(self):
        self.recorder.close_windows()
        for token, registration in self.expected.items():
            registration.close(self.samples, math.inf)
            self.drain(token)
            if registration.size:
                self.check_newest_entries(token, registration)

    def windows(self, things, parameters, floor=0, end=None):
        samples = [sample for sample in self.samples if sample.thing in things]
        return model.all_windows(samples, parameters, floor, self.clock.time_ns(), end)

    def check_newest_entries(self, token, registration):
        things, parameters, floor = registration.things, registration.parameters, registration.floor
        read, expected = self.recorder.read(things, parameters), self.windows(things, parameters)
        assert sorted((entry.thing, entry.time_ns) for entry in read) == sorted(expected)
        for entry in read:
            assert_same_values(entry.values, expected[entry.thing, entry.time_ns])
        newest = {(e.thing, e.time_ns): e for e in self.got[token][registration.replaced_at :]}
        if registration.replaced_at is None:  # a held value is due by the last value that the consumer sees
            own = model.all_windows(registration.own(self.samples), parameters, floor, self.clock.time_ns())
            assert own.keys() <= newest.keys()
        assert registration.touched <= newest.keys()
        for (thing, start), entry in newest.items():
            if thing != "deleted" and not parameters.report_unchanged_properties:
                wall = self.clock.time_ns()
                if self.stepped and entry.end_ns > model.newest_time(self.samples, thing):
                    continue  # it may have been delivered by a time of day that has since been taken back
                right = model.window_values(self.samples, thing, start, entry.end_ns, parameters, floor, wall)
                assert right or (entry.revised and model.holds(parameters))
                assert_same_values(entry.values, right)

    @rule(parameters=windowed, start=times, length=st.integers(1, 40))
    def read(self, parameters, start, length):
        first, end = model.bounds(parameters, start)[0], start + length * SECOND
        everything = self.windows(THINGS["*"], parameters, end=end)
        expected = {key: values for key, values in everything.items() if first <= key[1] < end}
        batch = self.recorder.read("*", parameters, start=start / SECOND, end=end / SECOND)
        assert sorted((entry.thing, entry.time_ns) for entry in batch) == sorted(expected)
        for entry in batch:
            assert entry.end_ns == model.bounds(parameters, entry.time_ns)[1]
            assert_same_values(entry.values, expected[entry.thing, entry.time_ns])


class OnDisk(InMemory):
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp())
        super().__init__()

    def teardown(self):
        try:
            super().teardown()
            assert verify(self.directory).ok
        finally:
            shutil.rmtree(self.directory)

    @rule(seconds=st.sampled_from([-300, -20, 20, 300]))
    def step_the_clock(self, seconds):
        """After a kill, a step that the directory has not seen would count as time away."""
        super().step_the_clock(seconds)
        self.checkpoint()

    @rule(killed=st.booleans(), away=st.sampled_from([0, 0, 3, 100]))
    def reopen(self, killed, away):
        self.recorder._engine.broken = killed  # it then closes its files as they are
        self.recorder.close()
        self.clock.advance(away)
        self.recorder = Recorder(self.directory, clock=self.clock)
        for registration in self.expected.values():
            soonest = self.clock.monotonic_ns() + registration.cooldown
            registration.deadlines = {key: max(at, soonest) for key, at in registration.deadlines.items()}

    @rule()
    def checkpoint(self):
        self.recorder._engine.storage.stale = True
        self.recorder.sync()


class Evicting(InMemory):
    """The limit holds a few updates. Entries may be partial or lack keys, but nothing in them is wrong."""

    history_limit = 700

    @initialize(first=windowed, second=windowed)
    def begin(self, first, second):
        self.register("*", attrs.evolve(first, compute=[*first.compute, "sum"]))
        self.register("a/*", second)
        self.from_the_start = self.expected["consumer 0"]

    @precondition(lambda self: len(self.expected) < 5)
    @rule(pattern=st.sampled_from(sorted(THINGS)), parameters=windowed)
    def register(self, pattern, parameters):
        super().register(pattern, parameters)

    def drain(self, token):
        if self.expected[token].size:
            assert self.take(token, 0).pending == 0
        else:
            super().drain(token)

    def check_newest_entries(self, token, registration):
        expected = defaultdict(
            dict, self.windows(registration.things, registration.parameters, registration.floor)
        )
        whole = {}  # each window's newest entry, unless that is partial
        sums = defaultdict(Counter)  # those of its last whole entry, plus those of the partial ones since
        for entry in self.got[token][registration.replaced_at :]:
            if (key := (entry.thing, entry.time_ns))[0] != "deleted":
                whole[key] = None if entry.partial else entry
                if not entry.partial:
                    sums[key].clear()
                sums[key].update(only(entry.values, ".Sum"))
        assert registration.touched <= whole.keys()
        assert model.holds(registration.parameters) or whole.keys() <= expected.keys()
        for key, entry in whole.items():
            # A window whose values are gone is not revised for an earlier one's late value.
            if entry and not model.holds(registration.parameters):
                assert_same_values(only(entry.values, *OWN_KEYS), only(expected[key], *OWN_KEYS))
            if registration is self.from_the_start:
                assert sums[key] == pytest.approx(only(expected[key], ".Sum"), abs=1e-6)

    @rule(parameters=windowed)
    def read(self, parameters):
        expected = self.windows(THINGS["*"], parameters)
        for entry in self.recorder.read("*", parameters):
            right = expected[entry.thing, entry.time_ns]
            if not entry.partial:
                assert (
                    model.holds(parameters)
                    or only(entry.values, *OWN_KEYS).keys() == only(right, *OWN_KEYS).keys()
                )
                # A meter is judged by the readings that are left, and these numbers are no meter's.
                ours = {key: value for key, value in entry.values.items() if not key.endswith(".Increase")}
                assert_same_values(ours, {key: right[key] for key in ours})


class EvictingOnDisk(Evicting, OnDisk):
    history_limit = 5000  # one small segment

    @rule()
    def close_windows(self):
        self.checkpoint()  # which is when a directory evicts
        super().close_windows()


TestInMemory = InMemory.TestCase
TestInMemory.settings = settings(max_examples=60, stateful_step_count=30)
TestOnDisk = OnDisk.TestCase
TestOnDisk.settings = settings(max_examples=40, stateful_step_count=30)
TestEvicting = Evicting.TestCase
TestEvicting.settings = settings(max_examples=60, stateful_step_count=30)
TestEvictingOnDisk = EvictingOnDisk.TestCase
TestEvictingOnDisk.settings = settings(max_examples=25, stateful_step_count=40)
