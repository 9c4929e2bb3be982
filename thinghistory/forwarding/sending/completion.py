"""Decides when a batch is complete: by size, after a silence, or after the longest wait."""

import threading

import attrs

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import ClosedError, UnknownTokenError
from thinghistory.core.time.instants import LATEST, SECOND
from thinghistory.recording.clock import Clock, ManualClock
from thinghistory.recording.consumer import Consumer


@attrs.frozen
class Rules:
    """Times are in nanoseconds."""

    size: int
    timeout: int
    max_wait: int | None


class Completion:
    """An entry's arrival is timed when it is first seen here, on the recorder's monotonic clock."""

    def __init__(self, consumer: Consumer, rules: Rules, clock: Clock) -> None:
        self._consumer, self.rules, self._clock = consumer, rules, clock
        self._lock = threading.Lock()
        self._news = threading.Event()
        self.restart()
        if isinstance(clock, ManualClock):
            clock.followers.add(self)

    def restart(self) -> None:
        """Forgets all sequence numbers."""
        self._newest = self._taken = self._flushed = 0
        self._newest_at = self._oldest_at = 0

    def flush(self) -> None:
        """Completes all that has arrived."""
        self._flushed = self._consumer.status()["sequence"]
        self._news.set()

    def take(self, cancel: threading.Event, most_batches: int) -> HistoryBatch:
        """Waits for the next batch, and returns it with any further full ones; none once `cancel` is set."""
        with self._consumer.watching(self._news.set):
            while (left := self._left()) and not cancel.is_set():
                timed = left < LATEST and not isinstance(self._clock, ManualClock)
                self._news.wait(left / SECOND if timed else None)
                self._news.clear()
        if left:
            return HistoryBatch()
        entries = self._consumer.get_thing_history(self.rules.size * most_batches, after=0)
        if not entries:  # they were in a damaged file, and the read has passed over them
            self._consumer.clear_history(through=self._consumer.status()["cleared"] + entries.lost)
            return entries
        if len(entries) > self.rules.size:
            entries = entries[: len(entries) - len(entries) % self.rules.size]
        with self._lock:
            self._taken, self._oldest_at = int(entries.sequences[-1]), self._newest_at
        return entries

    def catch_up(self) -> int:
        """Completes a batch that is due, for `ManualClock`, and returns the nanoseconds until the next."""
        try:
            left = self._left()
        except ClosedError, UnknownTokenError:
            return LATEST
        if not left:
            self._news.set()
        return left or LATEST

    def _left(self) -> int:
        """Returns the nanoseconds until the batch is complete, if nothing more arrives."""
        with self._lock:
            status, now, rules = self._consumer.status(), self._clock.monotonic_ns(), self.rules
            if status["sequence"] > self._newest:
                if self._newest <= max(self._taken, status["sequence"] - status["uncleared"]):
                    self._oldest_at = now
                self._newest, self._newest_at = status["sequence"], now
            if not status["uncleared"]:
                return LATEST
            if status["uncleared"] >= rules.size or status["cleared"] < self._flushed:
                return 0
            due = self._newest_at + rules.timeout
            if rules.max_wait is not None:
                due = min(due, self._oldest_at + rules.max_wait)
            return max(due - now, 0)
