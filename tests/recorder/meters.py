"""Simulated meters: what each really ran, and the readings that it gave, clean or with faults."""

from dataclasses import dataclass

import numpy as np

START = 1_704_067_200  # 2024-01-01


def steady(random, count):
    return np.ones(count)


def household(random, count):
    return random.lognormal(0, 0.6, count)


def car(random, count):
    """A base load, and now and then 30 times as much for a few readings."""
    charging = np.convolve(random.random(count) < 0.03, np.ones(random.integers(1, 7)), "same") > 0
    return random.uniform(0.7, 1.3, count) + 30 * charging


def rain(random, count):
    """Whole tips of a bucket, in showers."""
    wet = np.convolve(random.random(count) < 0.04, np.ones(4), "same") > 0
    return np.floor(wet * random.lognormal(1, 1.2, count))


def solar_house(random, count):
    """It feeds in by day, as the clouds allow."""
    sun = np.maximum(np.sin(np.arange(count) * 2 * np.pi / 24), 0) * random.uniform(0, 6, count)
    return household(random, count) - sun


@dataclass
class Simulated:
    times: np.ndarray
    readings: np.ndarray
    ran: np.ndarray  # up to each reading, as far as the true readings can tell

    @classmethod
    def of(cls, steps, level, interval, resets_every=None):
        steps = np.append(0, steps[1:])
        readings = level + np.cumsum(steps)
        if resets_every:
            readings = np.concatenate([np.cumsum(day) for day in steps.reshape(-1, resets_every)])
        return cls(START + interval * np.arange(len(steps)), np.round(readings, 6), steps)

    def falsify(self, at, false):
        """What it ran meanwhile shows at the next true reading."""
        stop = at + len(false)
        self.readings[at:stop] = false
        self.ran[stop] += self.ran[at:stop].sum()
        self.ran[at:stop] = 0

    def go_on_from(self, at, reading, ran):
        self.readings[at:] = np.round(self.readings[at:] + reading - self.readings[at], 6)
        self.ran[at] = ran

    def outage(self, at, length):
        self.falsify(at, [np.nan] * length)

    def truth(self, window):
        """{start: increase}, for the windows that have a reading."""
        found = {}
        for time, ran in zip(self.sent()[0], self.ran[~np.isnan(self.readings)], strict=True):
            found[time // window * window] = found.get(time // window * window, 0) + ran
        return found

    def sent(self):
        return self.times[~np.isnan(self.readings)], self.readings[~np.isnan(self.readings)]
