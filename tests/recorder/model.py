"""The recorder's rules in plain Python, one value at a time, for the tests to compare with."""

import math
import statistics
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from thinghistory import HistoryParameters

SECOND = 10**9
SUFFIXES = {"avg": ".Avg", "min": ".Min", "max": ".Max", "n": ".N", "sum": ".Sum", "std": ".Std"}
SUFFIXES |= {"first": ".First", "time_avg": ".TimeAvg", "increase": ".Increase"}


@dataclass
class Sample:
    thing: str
    name: str
    time: int
    order: int
    value: object


def nanoseconds(duration):
    return round(duration.total_seconds() * 1e6) * 1000


def is_number(value):
    return isinstance(value, int | float) and math.isfinite(value)


@cache
def bounds(parameters, time):
    """A time's window: between the nearest seconds at which the local clock reads a multiple of it."""
    zone, size = ZoneInfo(parameters.timezone), parameters.sampling_window.total_seconds()

    def is_boundary(second):
        return not (second + datetime.fromtimestamp(second, zone).utcoffset().total_seconds()) % size

    start = next(filter(is_boundary, count(time // SECOND, -1)))
    return start * SECOND, next(filter(is_boundary, count(start + 1))) * SECOND


def in_order(samples):
    return sorted(samples, key=lambda sample: (sample.time, sample.order))


def time_avg(series, start, end, max_hold):
    area = held = 0
    for sample, following in zip(series, [*(s.time for s in series[1:]), end], strict=True):
        span = min(following, end, sample.time + max_hold) - max(sample.time, start)
        if is_number(sample.value) and span > 0:
            area, held = area + float(sample.value) * span, held + span
    return area / held if held else None


def increase(series, start, meter):
    total, accepted, low = 0.0, None, None
    for sample in (sample for sample in series if is_number(sample.value)):
        number = float(sample.value)
        if accepted is None:
            rise = 0
        elif meter == "resetting":
            rise = number if number < accepted else number - accepted
        elif number >= (0.9 if accepted >= 0 else 1.1) * accepted:
            rise = number - accepted
        elif low is not None and number > low:
            rise = number
        else:
            low = number
            continue
        accepted, low = number, None
        total += rise if sample.time >= start else 0
    return total


def aggregates(series, start, end, parameters):
    """`series` is one property's samples before `end`, in order."""
    own = [sample.value for sample in series if sample.time >= start]
    numbers = [float(value) for value in own if is_number(value)]
    if not numbers:
        return {"n": sum(value is not None and not isinstance(value, float) for value in own)}
    hold = nanoseconds(parameters.max_hold) if parameters.max_hold else math.inf
    return {
        "avg": statistics.fmean(numbers),
        "min": min(numbers),
        "max": max(numbers),
        "n": len(numbers),
        "sum": math.fsum(numbers),
        "std": statistics.stdev(numbers) if len(numbers) > 1 else None,
        "first": numbers[0],
        "time_avg": time_avg(series, start, end, hold),
        "increase": increase(series, start, parameters.meter),
    }


def selects(parameters, name):
    wanted = parameters.properties is None or name in parameters.properties
    return wanted and name not in parameters.properties_to_exclude


def window_values(samples, thing, start, end, parameters, floor=0):
    values = {}
    for name in sorted({s.name for s in samples if s.thing == thing and selects(parameters, s.name)}):
        known = in_order(s for s in samples if (s.thing, s.name) == (thing, name) and s.time < end)
        series = [sample for sample in known if sample.order >= floor]
        if series and series[-1].time >= start:
            values[name] = series[-1].value
            for aggregate, result in aggregates(series, start, end, parameters).items():
                if aggregate in parameters.compute and result is not None:
                    values[name + SUFFIXES[aggregate]] = result
        elif known and parameters.report_unchanged_properties:
            values[name] = known[-1].value
    return values


def all_windows(samples, parameters, floor=0):
    """{(thing, start): values}"""
    own = [s for s in samples if selects(parameters, s.name) and s.order >= floor]
    windows = {(s.thing, *bounds(parameters, s.time)) for s in own}
    return {window[:2]: window_values(samples, *window, parameters, floor) for window in windows}


def assert_same_values(ours, expected):
    """Aggregates up to rounding; all else exactly, type included."""
    assert sorted(ours) == sorted(expected)
    for key, value in expected.items():
        if key.endswith(tuple(SUFFIXES.values())):
            assert (key, type(ours[key]), ours[key]) == (key, type(value), pytest.approx(value, 1e-9, 1e-9))
        else:
            assert (key, repr(ours[key])) == (key, repr(value))


@dataclass
class Registration:
    """What one consumer must get: `entries` are (thing, start, values, revised), in the order of closing."""

    things: set
    parameters: HistoryParameters
    floor: int = 0
    replaced_at: int | None = None  # how many entries its token had before it, if it replaced another
    touched: set = field(default_factory=set)  # the windows that have had a value since it began
    deadlines: dict = field(default_factory=dict)
    closed: set = field(default_factory=set)
    entries: list = field(default_factory=list)

    @property
    def size(self):
        return nanoseconds(self.parameters.sampling_window)

    @property
    def cooldown(self):
        return nanoseconds(self.parameters.cooldown_period)

    def own(self, samples):
        return [s for s in samples if s.thing in self.things and selects(self.parameters, s.name)]

    def begin(self, samples, now, wall):
        if not self.size:
            for order in sorted({sample.order for sample in samples}):
                self.arrive([sample for sample in samples if sample.order == order], now)
            return
        for thing, start, end in sorted(
            {(s.thing, *bounds(self.parameters, s.time)) for s in self.own(samples)}
        ):
            left = min(max(end - wall, 0), end - start)
            self.deadlines[thing, start] = -1 if end + self.cooldown <= wall else now + left + self.cooldown
        self.close(samples, -1)

    def arrive(self, update, now):
        if not (update := self.own(update)):
            return
        thing, time = update[0].thing, update[0].time
        if not self.size:
            self.entries.append((thing, time, {sample.name: sample.value for sample in update}, False))
            return
        start, end = bounds(self.parameters, time)
        key = thing, start
        self.touched.add(key)
        left = 0 if key in self.closed else end - time
        self.deadlines.setdefault(key, now + left + self.cooldown)
        for other, deadline in self.deadlines.items():
            if other[0] == thing and other[1] < key[1]:
                self.deadlines[other] = min(deadline, now + self.cooldown)

    def close(self, samples, now):
        due = [(0 if now == math.inf else at, key) for key, at in self.deadlines.items() if at <= now]
        for _, key in sorted(due):
            values = window_values(
                samples, key[0], *bounds(self.parameters, key[1]), self.parameters, self.floor
            )
            self.entries.append((*key, values, key in self.closed))
            self.closed.add(key)
            del self.deadlines[key]

    def forget(self, thing):
        self.deadlines = {key: at for key, at in self.deadlines.items() if key[0] != thing}
        self.touched = {key for key in self.touched if key[0] != thing}
        self.closed = {key for key in self.closed if key[0] != thing}
