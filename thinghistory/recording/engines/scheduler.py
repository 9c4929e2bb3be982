"""Decides when the engine steps by itself: at its deadlines, and a little after records arrive."""

import time
from collections.abc import Callable

from thinghistory.core.time.instants import LATEST, SECOND
from thinghistory.recording.engines.background import BackgroundJob
from thinghistory.recording.engines.journal import Journal

# Records wait in the journal for a twentieth of the shortest cooldown, so that one fold takes a whole burst.
# These bound that, in seconds: at least while a poll waits, at least while none does, and at most.
_SHORTEST_AWAITED, _SHORTEST, _LONGEST = 0.005, 0.05, 0.25


class Scheduler(BackgroundJob):
    """Calls `tick` on its thread. Use its other methods under the engine's lock."""

    def __init__(self, journal: Journal, tick: Callable[[], float | None], sync_interval: int) -> None:
        super().__init__("thinghistory scheduler", tick)
        self._journal = journal
        self._longest_pause = max(_SHORTEST_AWAITED, min(_LONGEST, sync_interval / SECOND / 4))
        self._planned = LATEST  # the deadline that it sleeps until
        self._records_since: float | None = None  # when it first saw the records that wait

    def plan(self, deadline: int) -> None:
        if deadline < self._planned:
            self._planned = deadline
            self.poke()

    def pause(self, cooldown: int, *, awaited: bool) -> float:
        """Returns the seconds that records should wait for their fold."""
        return min(
            max(cooldown / SECOND / 20, _SHORTEST_AWAITED if awaited else _SHORTEST), self._longest_pause
        )

    def restart_pause(self) -> None:
        """Notes a fold, so that writers which keep folding for themselves are left alone."""
        self._records_since = self._records_since and time.monotonic()

    def should_step(self, pause: float, *, urgent: bool) -> bool:
        if due := urgent or self._waited() >= pause:
            self._records_since = None
        return due

    def sleep_time(self, pause: float, deadline: int, now: int | None) -> float | None:
        """Returns the seconds until the next tick, or None until poked. A manual clock has no `now`."""
        self._planned = deadline
        left = None if now is None or deadline == LATEST else max(0.0, (deadline - now) / SECOND)
        self._journal.asleep = True  # before looking, so that a record is either seen here or wakes it
        if not self._journal.has_records:
            self._records_since = None
            return left
        self._journal.asleep, self._records_since = False, self._records_since or time.monotonic()
        return min(pause - self._waited(), _LONGEST if left is None else left)

    def _waited(self) -> float:
        return time.monotonic() - self._records_since if self._records_since else 0
