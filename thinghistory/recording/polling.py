"""One poll: it waits for entries, on a thread or with asyncio, and hands them out."""

import math
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from thinghistory.core import checks
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.entries.entries import Entries
from thinghistory.core.errors import ClosedError
from thinghistory.core.registry import Registration
from thinghistory.core.time.durations import Duration, duration_ns
from thinghistory.core.time.instants import SECOND
from thinghistory.core.time.zones import zone
from thinghistory.recording.engines.engine import Engine
from thinghistory.recording.engines.writable import writable

_NO_SEQUENCES = np.empty(0, np.int64)


class _Taken(NamedTuple):
    """The sequences after `start` and up to `through`, and the handed position before they were taken."""

    registration: Registration
    start: int
    through: int
    handed: int


class Poll:
    def __init__(
        self,
        engine: Engine,
        token: str,
        counts: tuple[int, int],
        timeout: Duration | None,
        clear: bool,
        after: int | None,
    ) -> None:
        self._max_count = checks.count(counts[0], "max_count")
        self._min_count = checks.count(counts[1], "min_count")
        self._after = None if after is None else checks.count(after, "after")
        endless = timeout is None or timeout == math.inf
        self._until = (
            math.inf if endless else time.monotonic() + duration_ns(timeout or 0, "timeout") / SECOND
        )
        self._engine, self._token, self._clear = writable(engine), token, clear
        self._taken: _Taken | None = None
        self._cancelled = False

    @property
    def _left(self) -> float:
        return min(self._until - time.monotonic(), 86_400) if self._min_count else 0

    def run(self, stop: threading.Event | None = None) -> HistoryBatch:
        """Waits on this thread. Closing the recorder ends the wait with no entries; `stop`, with any."""
        if (batch := self._take()) is None:
            event = threading.Event()
            with self._engine.waiters.waiting(self._token, event.set), suppress(ClosedError):
                while True:
                    self._min_count *= not (stop and stop.is_set())
                    if (batch := self._take()) is not None:
                        break
                    event.wait(self._left)
                    event.clear()
        if self._clear:
            self._clear_taken()
        return HistoryBatch() if batch is None else batch

    async def run_async(self) -> HistoryBatch:
        """Waits on the event loop. Each look at the ring needs the engine's lock, and so runs on a thread."""
        import asyncio

        event, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(event.set)

        try:
            with self._engine.waiters.waiting(self._token, wake):
                while (batch := await asyncio.to_thread(self._take)) is None:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(event.wait(), self._left)
                    event.clear()
        except ClosedError:
            return HistoryBatch()
        except asyncio.CancelledError:  # the thread may have taken entries, or be about to
            self._cancelled = True
            self._engine.soon(self._give_back)
            raise
        if self._clear:  # only now, when the call can no longer be cancelled
            self._engine.soon(self._clear_taken)
        return batch

    def _take(self) -> HistoryBatch | None:
        """Returns the entries and moves the read position past them, or returns None if it has to wait."""
        with self._engine.use(self._token) as registration:
            ring = registration.ring
            start = ring.position if self._after is None else max(self._after, ring.cleared)
            if self._cancelled or (self._left > 0 and ring.count_after(start) < self._min_count):
                self._engine.hurry()
                return None
            ranges = ring.after(start, self._max_count)
            pending = ring.count_after(ranges[-1].stop - 1) if ranges else 0
            through = ranges[-1].stop - 1 if pending else max(ring.last, start)
            self._taken = _Taken(registration, start, through, ring.handed)
            if self._after is None:
                ring.position = through
            self._engine.move(registration, handed=through if start <= ring.handed else 0)
        try:  # files are synced and read outside the lock
            if ranges and registration.persistent:
                self._engine.sync_entries()
            loaded = [(held.first, entries) for held in ranges if (entries := held.load()) is not None]
        except BaseException:
            self._engine.soon(self._give_back)
            raise
        sequences = np.concatenate(
            [*(np.arange(first, first + len(each)) for first, each in loaded), _NO_SEQUENCES]
        )
        entries, tz = Entries.concat([each for _, each in loaded]), zone(registration.parameters.timezone)
        return HistoryBatch(
            entries, sequences, registration.feed.catalog, tz, pending, through - start - len(sequences)
        )

    def _clear_taken(self) -> None:
        if self._taken:
            self._engine.move(self._taken.registration, cleared=self._taken.through)

    def _give_back(self) -> None:
        """Moves the positions back before the entries that were taken, since the caller never got them."""
        taken, self._taken = self._taken, None
        if taken and self._after is None:
            ring = taken.registration.ring
            ring.position = max(ring.cleared, min(ring.position, taken.start))
            if ring.handed == taken.through:
                ring.handed = max(ring.cleared, taken.handed)
