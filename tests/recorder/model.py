"""The recorder's rules in plain Python, one value at a time, for the tests to compare with."""

import cmath
import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import count, pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from thinghistory import HistoryParameters
from thinghistory.core.aggregates import meter_rules

SECOND = 10**9
SUFFIXES = {"avg": ".Avg", "min": ".Min", "max": ".Max", "n": ".N", "sum": ".Sum", "std": ".Std"}
SUFFIXES |= {"first": ".First", "time_avg": ".TimeAvg", "increase": ".Increase", "integral": ".Integral"}
SUFFIXES |= {"coverage": ".Coverage", "median": ".Median", "p90": ".P90", "angle_avg": ".AngleAvg"}
SUFFIXES |= {"duration": ".Duration.", "starts": ".Starts."}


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


def holds(parameters):
    return bool(parameters.fill or {"time_avg", "integral", "coverage", "duration"} & set(parameters.compute))


def state_of(value):
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, str | int) else None


def hold_end(sample, parameters, horizon):
    return min(sample.time + nanoseconds(parameters.max_hold) if parameters.max_hold else math.inf, horizon)


def stays(series, start, end, parameters, horizon):
    """(value, nanoseconds) for each value that is in force in the window."""
    for sample, following in zip(series, [*(s.time for s in series[1:]), end], strict=True):
        if (span := min(following, end, hold_end(sample, parameters, horizon)) - max(sample.time, start)) > 0:
            yield sample.value, span


@cache
def rises(readings, meter):
    """(time, rise) for each change of a whole series. The rules themselves are held to simulated meters."""
    rows, last, via_zero = [], None, False
    for time, number in readings:
        if meter == "total" and number == 0 and rows and rows[-1][0] > 0:
            via_zero = True
            continue
        if not rows or number != rows[-1][0]:
            rows.append((number, time, time - last if rows else math.nan, via_zero))
            via_zero = False
        last = time
    padding = [(math.nan, 0, math.nan, False)] * meter_rules.PADDING
    table = np.array(padding + rows + padding, "f8,i8,f4,?")
    found = meter_rules.rises(meter_rules.Changes(*(table[name] for name in table.dtype.names)), meter)
    return list(zip((row[1] for row in rows), found[len(padding) :].tolist(), strict=False))


def mean_direction(numbers):
    vector = sum(cmath.rect(1, math.radians(number)) for number in numbers)
    return round(math.degrees(cmath.phase(vector)) % 360, 10) % 360 if abs(vector) > 1e-8 else None


def aggregates(series, start, end, parameters, horizon):
    """`series` is all of one property's samples, in order. A result by state is a dict."""
    own = [sample.value for sample in series if start <= sample.time < end]
    numbers = [float(value) for value in own if is_number(value)]
    spans, seconds = list(stays(series, start, end, parameters, horizon)), Counter()
    for value, span in spans:
        seconds[state_of(value)] += span / SECOND
    held = sum(span for value, span in spans if is_number(value))
    area = sum(float(value) * span for value, span in spans if is_number(value))
    last = float(own[-1]) if own and is_number(own[-1]) else None
    states = [(state_of(s.value), s.time) for s in series if state_of(s.value) is not None]
    found = {
        "n": len(numbers) or sum(value is not None and not isinstance(value, float) for value in own),
        "time_avg": area / held if held else last,
        "integral": area / (3600 * SECOND) if held or last is not None else None,
        "coverage": held / (end - start),
        "duration": {state: total for state, total in seconds.items() if state is not None},
        "starts": Counter(b for (a, _), (b, time) in pairwise(states) if a != b and start <= time < end),
    }
    if not numbers:
        return found
    readings = tuple((s.time, float(s.value)) for s in series if is_number(s.value))
    return found | {
        "avg": statistics.fmean(numbers),
        "min": min(numbers),
        "max": max(numbers),
        "sum": math.fsum(numbers),
        "std": statistics.stdev(numbers) if len(numbers) > 1 else None,
        "first": numbers[0],
        "increase": math.fsum(
            rise for time, rise in rises(readings, parameters.meter) if start <= time < end
        ),
        "median": float(np.median(numbers)),
        "p90": float(np.percentile(numbers, 90)),
        "angle_avg": mean_direction(numbers),
    }


def selects(parameters, name):
    wanted = parameters.properties is None or name in parameters.properties
    return wanted and name not in parameters.properties_to_exclude


def newest_time(samples, thing):
    return max(sample.time for sample in samples if sample.thing == thing)


def window_values(samples, thing, start, end, parameters, floor=0, wall=math.inf):
    """The values of a window's entry, which are none if it has no entry."""
    values, unchanged, horizon = {}, {}, max(wall, newest_time(samples, thing))
    for name in sorted({s.name for s in samples if s.thing == thing and selects(parameters, s.name)}):
        known = in_order(s for s in samples if (s.thing, s.name) == (thing, name))
        series = [sample for sample in known if sample.order >= floor]
        last = next((sample for sample in reversed(series) if sample.time < end), None)
        missing = (
            not last or last.value is None or (isinstance(last.value, float) and not is_number(last.value))
        )
        held = holds(parameters) and not missing and hold_end(last, parameters, horizon) > start
        if held or (last and last.time >= start):
            values[name] = last.value
            for aggregate, result in aggregates(series, start, end, parameters, horizon).items():
                if aggregate in parameters.compute and result is not None:
                    by_state = result if isinstance(result, dict) else {"": result}
                    values |= {name + SUFFIXES[aggregate] + state: each for state, each in by_state.items()}
        elif parameters.report_unchanged_properties:
            unchanged.update((name, sample.value) for sample in known if sample.time < end)
    return values and values | unchanged


def all_windows(samples, parameters, floor=0, wall=math.inf, end=None):
    """{(thing, start): values}. Values hold up to `end`, or else to the window of their thing's last."""
    own = [s for s in samples if selects(parameters, s.name) and s.order >= floor]
    windows = {(s.thing, *bounds(parameters, s.time)) for s in own}
    for thing, _, time in sorted(windows) if holds(parameters) else ():
        while (
            time < (end or newest_time(samples, thing) + 1)
            and (thing, *bounds(parameters, time)) not in windows
        ):
            windows.add((thing, *bounds(parameters, time)))
            time = bounds(parameters, time)[1]
    found = {window[:2]: window_values(samples, *window, parameters, floor, wall) for window in windows}
    return {window: values for window, values in found.items() if values}


def assert_same_values(ours, expected):
    """Aggregates up to rounding; all else exactly, type included."""
    assert sorted(ours) == sorted(expected)
    for key, value in expected.items():
        if "." in key:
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
