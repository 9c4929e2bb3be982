"""One poll: waiting for entries, with a thread or with asyncio, and handing them out."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from thinghistory.core import ops
from thinghistory.core.columnar.table import Array
from thinghistory.core.delivery.ring import Parcel
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.entries.entries import Entries
from thinghistory.core.errors import ClosedError
from thinghistory.core.parameters import checked_count
from thinghistory.core.registry import Registration
from thinghistory.core.time.instants import SECOND, Duration, duration_ns, span_ns, zone
from thinghistory.recording.engines.live import Engine

_NO_SEQUENCES = np.empty(0, np.int64)


@contextmanager
def using(engine: Engine, token: str) -> Iterator[Registration]:
    """A registration, under the engine's lock, for a call that counts as a use of its token."""
    with engine as state:
        engine.check()
        registration = state.registry.find(token)
        registration.used = engine.now()
        registration.limit(engine.clock.time_ns())
        yield registration


def move(engine: Engine, registration: Registration, *, handed: int = 0, cleared: int = 0) -> None:
    """Logs positions when they move; for a token that expires, also now and then that it is in use."""
    ring, now, lifetime = registration.ring, engine.now(), span_ns(registration.parameters.token_expiration)
    handed, cleared = max(handed, ring.handed), max(min(cleared, ring.handed), ring.cleared)
    if (handed, cleared) != (ring.handed, ring.cleared) or 0 < lifetime // 16 < now - registration.noted:
        registration.noted = now
        engine.note(ops.Positions(registration.token, handed, cleared, now), durable=registration.persistent)


@contextmanager
def waiting(engine: Engine, token: str, wake: Callable[[], object]) -> Iterator[None]:
    """Has `wake` called when the token gets entries, and keeps it from expiring."""
    with engine.lock:
        engine.check()
        engine.waiters.setdefault(token, []).append(wake)
    try:
        yield
    finally:
        with engine.lock:
            engine.waiters[token].remove(wake)
            if not engine.waiters[token]:
                del engine.waiters[token]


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
        self._engine, self._token, self._clear = engine, token, clear
        self._max_count, self._min_count = map(checked_count, counts, ("max_count", "min_count"), strict=True)
        self._after = None if after is None else checked_count(after, "after")
        endless = timeout is None or timeout == math.inf
        seconds = math.inf if endless else duration_ns(timeout or 0, "timeout") / SECOND
        self._until = time.monotonic() + seconds

    @property
    def _left(self) -> float:
        return min(self._until - time.monotonic(), 86_400) if self._min_count else 0

    def run(self, cancel: threading.Event | None = None) -> HistoryBatch:
        """Closing the recorder ends the wait with no entries; `cancel`, with those that there are."""
        if (batch := self._hand_out()) is not None:
            return batch
        event = threading.Event()
        with waiting(self._engine, self._token, event.set), suppress(ClosedError):
            while True:
                self._min_count *= not (cancel and cancel.is_set())
                if (batch := self._hand_out()) is not None:
                    return batch
                self._engine.worker.hurry()
                event.wait(self._left)
                event.clear()
        return HistoryBatch()

    async def run_async(self) -> HistoryBatch:
        """Nothing is awaited once entries are taken, so a call that is cancelled has taken none."""
        import asyncio

        engine, event, loop = self._engine, asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(event.set)

        with waiting(engine, self._token, wake), suppress(ClosedError):
            while True:
                with using(engine, self._token) as registration:
                    ready = not self._must_wait(registration)
                if ready and registration.persistent and engine.entries_unsynced:
                    await asyncio.to_thread(engine.sync_entries)
                if ready and (batch := self._hand_out()) is not None:
                    return batch
                engine.worker.hurry()
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), self._left)
                event.clear()
        return HistoryBatch()

    def _start(self, registration: Registration) -> int:
        ring = registration.ring
        return ring.position if self._after is None else max(self._after, ring.cleared)

    def _must_wait(self, registration: Registration) -> bool:
        return self._left > 0 and registration.ring.count_after(self._start(registration)) < self._min_count

    def _hand_out(self) -> HistoryBatch | None:
        """None while it has to wait."""
        engine = self._engine
        with using(engine, self._token) as registration:
            if self._must_wait(registration):
                return None
            ring, start = registration.ring, self._start(registration)
            parcels = ring.after(start, self._max_count)
            pending = ring.count_after(parcels[-1].stop - 1) if parcels else 0
            through = parcels[-1].stop - 1 if pending else max(ring.last, start)
            if self._after is None:
                ring.position = through
            move(engine, registration, handed=through if start <= ring.handed else 0)
        entries, sequences = self._load(registration, parcels, start)
        if self._clear:
            with engine.lock:
                if engine.running and engine.state.registry.registrations.get(self._token) is registration:
                    with engine:
                        move(engine, registration, cleared=through)
        tz, lost = zone(registration.parameters.timezone), through - start - len(sequences)
        return HistoryBatch(entries, sequences, engine.state.catalog, tz, pending, lost)

    def _load(self, registration: Registration, parcels: list[Parcel], start: int) -> tuple[Entries, Array]:
        """Files are synced and read outside the lock. If that fails, the entries count as not read."""
        try:
            if parcels and registration.persistent:
                self._engine.sync_entries()
            loaded = [(parcel.first, entries) for parcel in parcels if (entries := parcel.load()) is not None]
        except BaseException:
            with self._engine.lock:
                if self._after is None:
                    ring = registration.ring
                    ring.position = max(ring.cleared, min(ring.position, start))
            raise
        sequences = [np.arange(first, first + len(entries)) for first, entries in loaded]
        return Entries.concat([entries for _, entries in loaded]), np.concatenate([*sequences, _NO_SEQUENCES])
