"""Steps the engine when no caller does: at its deadlines, and a little after records have begun to come."""

import time
from typing import TYPE_CHECKING

from thinghistory.core.time.instants import LATEST, SECOND
from thinghistory.recording.clock import ManualClock
from thinghistory.recording.engines.background import Background

if TYPE_CHECKING:
    from thinghistory.recording.engines.live import Engine

# Records wait in the journal for a twentieth of the shortest cooldown, so that one fold takes a whole burst.
# These bound that, in seconds: while a poll waits, while none does, and at most.
_URGENT, _BRISK, _LAZY = 0.005, 0.05, 0.25


class Worker:
    def __init__(self, engine: Engine, sync_interval: int) -> None:
        self._engine, self._journal = engine, engine.journal
        self._thread = Background("thinghistory worker", self._work)
        self._longest_pause = max(_URGENT, min(_LAZY, sync_interval / SECOND / 4))
        self._planned = LATEST  # the deadline that it sleeps until
        self._news_since: float | None = None

    def rouse(self) -> None:
        """A writer has found it asleep."""
        self._journal.asleep = False
        self._journal.stamp(self._engine.now(), self._engine.clock.time_ns())
        self._thread.poke()

    def hurry(self) -> None:
        """A poll has begun to wait, so records must wait less."""
        if not self._journal.asleep:
            self._thread.poke()

    def restart_pause(self) -> None:
        """A fold begins. Writers that keep folding for themselves are left alone."""
        self._news_since = self._news_since and time.monotonic()

    def plan(self, deadline: int) -> None:
        if deadline < self._planned:
            self._planned = deadline
            self._thread.poke()

    def stop(self) -> None:
        self._thread.stop()

    def _work(self) -> float | None:
        engine, journal = self._engine, self._journal
        with engine.lock:
            if not engine.running:
                return None
            waited = time.monotonic() - (self._news_since or time.monotonic())
            if waited >= self._pause() or engine.deadline() <= engine.now():
                self._news_since, waited = None, 0
                engine.step()
            self._planned = engine.deadline()
            timed = self._planned < LATEST and not isinstance(engine.clock, ManualClock)
            left = max(0.0, (self._planned - engine.now()) / SECOND) if timed else None
            journal.asleep = True  # before looking, so that a record is either seen here or rouses it
            if not journal.has_news:
                self._news_since = None
                return left
            journal.asleep, self._news_since = False, self._news_since or time.monotonic()
            return min(self._pause() - waited, _LAZY if left is None else left)

    def _pause(self) -> float:
        feeds = self._engine.state.registry.feeds.values()
        share = min((feed.recipe.cooldown for feed in feeds), default=LATEST) / SECOND / 20
        return min(max(share, _URGENT if self._engine.waiters else _BRISK), self._longest_pause)
