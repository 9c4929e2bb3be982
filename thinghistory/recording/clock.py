"""The two clocks that a recorder reads: the time of day, and a monotonic one for deadlines."""

import time
from typing import Protocol
from weakref import WeakSet

from thinghistory.core.time.durations import Duration, duration_ns
from thinghistory.core.time.instants import Instant, checked_ns, instant_ns


class SystemClock:
    time_ns = staticmethod(time.time_ns)
    monotonic_ns = staticmethod(time.monotonic_ns)


class ClockDriven(Protocol):
    def catch_up(self) -> int:
        """Does all that is due, and returns the nanoseconds until more is."""


class ManualClock:
    """A clock that moves only when told to. All that falls due on the way is done before the call returns."""

    def __init__(self, start: Instant) -> None:
        self._wall, self._monotonic = instant_ns(start, "start"), 0
        self.followers: WeakSet[ClockDriven] = WeakSet()

    def time_ns(self) -> int:
        return self._wall

    def monotonic_ns(self) -> int:
        return self._monotonic

    def advance(self, duration: Duration) -> None:
        """Lets time pass: moves both clocks."""
        left = duration_ns(duration, "duration")
        checked_ns(self._wall + left, "the clock")
        while hop := min(self._catch_up(), left):
            self._wall, self._monotonic, left = self._wall + hop, self._monotonic + hop, left - hop

    def step(self, duration: Duration) -> None:
        """Sets the time of day forward or back, as NTP may. No time passes."""
        wall = checked_ns(self._wall + duration_ns(duration, "duration", signed=True), "the clock")
        self._catch_up()
        self._wall = wall

    def _catch_up(self) -> int:
        return max(1, min((follower.catch_up() for follower in list(self.followers)), default=1 << 63))


Clock = SystemClock | ManualClock
