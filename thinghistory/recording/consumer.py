"""A consumer: reading a registration's closed entries, at least once, and clearing them."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from thinghistory.core import ops
from thinghistory.core.batch import HistoryBatch
from thinghistory.core.entries import Entries
from thinghistory.core.errors import ClosedError, InvalidValueError, UnknownTokenError
from thinghistory.core.parameters import HistoryParameters, checked_count
from thinghistory.core.registry import Registration
from thinghistory.core.ring import Parcel
from thinghistory.core.state import State
from thinghistory.core.times import SECOND, Duration, duration_ns, zone
from thinghistory.recording.engine import Engine

if TYPE_CHECKING:
    from thinghistory.recording.recorder import Recorder


def registration_of(state: State, token: str) -> Registration:
    if token not in state.registry.registrations:
        raise UnknownTokenError(
            f"no consumer has the token {token!r}: it was never registered, or is no longer"
        )
    return state.registry.registrations[token]


@attrs.frozen
class _Poll:
    max_count: int
    min_count: int
    until: float  # on the real monotonic clock
    after: int | None

    @classmethod
    def of(cls, max_count: int, min_count: int, timeout: Duration | None, after: int | None) -> "_Poll":
        wait = (
            math.inf if timeout is None or timeout == math.inf else duration_ns(timeout, "timeout") / SECOND
        )
        counts = checked_count(max_count, "max_count"), checked_count(min_count, "min_count")
        return cls(
            *counts, time.monotonic() + wait, after if after is None else checked_count(after, "after")
        )

    @property
    def left(self) -> float:
        return min(self.until - time.monotonic(), 86_400) if self.min_count else 0

    def cut_short(self) -> "_Poll":
        return attrs.evolve(self, min_count=0)

    def must_wait(self, registration: Registration) -> bool:
        return self.left > 0 and registration.ring.count_after(self.start(registration)) < self.min_count

    def start(self, registration: Registration) -> int:
        return (
            registration.ring.position if self.after is None else max(self.after, registration.ring.cleared)
        )


class Consumer:
    def __init__(self, recorder: "Recorder", engine: Engine, token: str) -> None:
        self.token = token
        self._recorder, self._engine = recorder, engine

    def __repr__(self) -> str:
        return f"<Consumer {self.token!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Consumer) and (other._engine, other.token) == (self._engine, self.token)

    def __hash__(self) -> int:
        return hash(self.token)

    @property
    def parameters(self) -> HistoryParameters:
        return registration_of(self._engine.state, self.token).parameters

    @property
    def id(self) -> str:
        """With a sequence number, this names an entry for ever: a token may be used again, an id is not."""
        return registration_of(self._engine.state, self.token).id

    def get_thing_history(
        self,
        max_count: int = 1000,
        *,
        min_count: int = 0,
        timeout: Duration | None = 0,
        clear: bool = False,
        after: int | None = None,
    ) -> HistoryBatch:
        """The entries that follow the read position, which it moves; with `max_count=0`, all of them.

        It waits up to `timeout` for `min_count` of them. With `after`, it gives the uncleared entries after
        that sequence instead, and leaves the position alone.
        """
        self._refuse_mirrored()
        return self._take(max_count, min_count=min_count, timeout=timeout, clear=clear, after=after)

    async def get_thing_history_async(
        self,
        max_count: int = 1000,
        *,
        min_count: int = 0,
        timeout: Duration | None = 0,
        clear: bool = False,
        after: int | None = None,
    ) -> HistoryBatch:
        """`get_thing_history` for asyncio. It waits without a thread. A cancelled call takes no entries."""
        import asyncio

        self._refuse_mirrored()
        poll, event, loop = (
            _Poll.of(max_count, min_count, timeout, after),
            asyncio.Event(),
            asyncio.get_running_loop(),
        )

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(event.set)

        with self._waiting(wake), suppress(ClosedError):
            while True:
                if not self._must_wait(poll):
                    if self._engine.entries_unsynced:
                        await asyncio.to_thread(self._engine.sync_entries)
                    if (batch := self._hand_out(poll, clear)) is not None:
                        return batch
                with suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), poll.left)
                event.clear()
        return HistoryBatch()

    def _refuse_mirrored(self) -> None:
        if self._recorder._mirrors.serves(self.token):
            raise InvalidValueError(f"the entries of {self.token!r} go to its history store: read them there")

    def _take(
        self,
        max_count: int,
        *,
        min_count: int = 0,
        timeout: Duration | None = 0,
        clear: bool = False,
        after: int | None = None,
        cancel: threading.Event | None = None,
    ) -> HistoryBatch:
        poll = _Poll.of(max_count, min_count, timeout, after)
        if (batch := self._hand_out(poll, clear)) is not None:
            return batch
        event = threading.Event()
        with self._waiting(event.set), suppress(ClosedError):
            while (
                batch := self._hand_out(poll.cut_short() if cancel and cancel.is_set() else poll, clear)
            ) is None:
                self._engine.hurry()
                event.wait(poll.left)
                event.clear()
        return HistoryBatch() if batch is None else batch

    def _wake(self) -> None:
        with self._engine.lock:
            self._engine.wake(self.token)

    @contextmanager
    def _waiting(self, wake: Callable[[], object]) -> Iterator[None]:
        engine = self._engine
        with engine.lock:
            engine.check()
            engine.waiters.setdefault(self.token, []).append(wake)
        try:
            yield
        finally:
            with engine.lock:
                engine.waiters[self.token].remove(wake)
                if not engine.waiters[self.token]:
                    del engine.waiters[self.token]

    def _must_wait(self, poll: _Poll) -> bool:
        with self._engine as state:
            must = poll.must_wait(self._use(state))
        self._engine.hurry()
        return must

    def _use(self, state: State) -> Registration:
        registration = registration_of(state, self.token)
        registration.used = self._engine.now()
        registration.limit(self._engine.clock.time_ns())
        return registration

    def _hand_out(self, poll: _Poll, clear: bool) -> HistoryBatch | None:
        """None while the poll has to wait. Files are read and synced outside the lock; if that fails, the
        entries count as not read."""
        engine = self._engine
        with engine as state:
            engine.check()
            registration = self._use(state)
            if poll.must_wait(registration):
                return None
            ring, start = registration.ring, poll.start(registration)
            parcels = ring.after(start, poll.max_count)
            pending = ring.count_after(parcels[-1].stop - 1) if parcels else 0
            through = parcels[-1].stop - 1 if pending else max(ring.last, start)
            ring.position = through if poll.after is None else ring.position
            self._move(registration, handed=through if start <= ring.handed and start <= ring.last else 0)
        try:
            if parcels and registration.feed.persistent:
                engine.sync_entries()
            entries, sequences = _load(parcels)
        except BaseException:
            with engine.lock:
                ring.position = (
                    max(ring.cleared, min(ring.position, start)) if poll.after is None else ring.position
                )
            raise
        if clear:
            with engine.lock:
                if not engine.closed and state.registry.registrations.get(self.token) is registration:
                    with engine:
                        self._move(registration, cleared=through)
        tz = zone(registration.parameters.timezone)
        return HistoryBatch(entries, sequences, state.catalog, tz, pending, through - start - len(sequences))

    def _move(self, registration: Registration, handed: int = 0, cleared: int = 0) -> None:
        """Logs positions when they move; for a token that expires, also now and then that it is in use."""
        ring, now, lifetime = registration.ring, self._engine.now(), registration.parameters.token_expiration
        handed, cleared = max(handed, ring.handed), max(min(cleared, ring.handed), ring.cleared)
        stale = lifetime and now - registration.noted > lifetime.total_seconds() * SECOND / 16
        if stale or (handed, cleared) != (ring.handed, ring.cleared):
            registration.noted = now
            self._engine.note(
                ops.Positions(self.token, handed, cleared, now), durable=registration.feed.persistent
            )

    def clear_history(self, through: int | None = None) -> None:
        """Frees the entries that have been read, or those handed out up to the sequence `through`."""
        limit = None if through is None else checked_count(through, "through")
        with self._engine as state:
            self._engine.check()
            registration = self._use(state)
            self._move(registration, cleared=registration.ring.position if limit is None else limit)

    def restart_history(self) -> None:
        """Goes back to the first entry that is not cleared."""
        with self._engine as state:
            self._engine.check()
            ring = self._use(state).ring
            ring.position = ring.cleared
            self._engine.wake(self.token)

    def unregister(self, delete_store: bool = False) -> None:
        """Deletes the registration with its uncleared entries. A mirror is sealed, or else deleted."""
        with self._engine as state:
            self._engine.check()
            registration_of(state, self.token)
        self._recorder._mirrors.detach(self, delete_store)
        self._engine.mend()
        with self._engine as state:
            self._engine.commit(
                ops.Unregister(self.token), durable=registration_of(state, self.token).feed.persistent
            )

    def status(self) -> dict[str, Any]:
        with self._engine as state:
            status = describe(registration_of(state, self.token), self._engine.clock.time_ns())
        return status | self._recorder._mirror_status(self.token)


def describe(registration: Registration, wall: int) -> dict[str, Any]:
    """`lag` is the seconds since the first uncleared entry ended."""
    registration.limit(wall)
    ring, parameters = registration.ring, registration.parameters
    oldest = ring.parcels[0].summary[1] if ring.parcels else None
    return {
        "token": registration.token,
        "things": list(registration.things),
        "parameters": {k: v for k, v in parameters.to_dict().items() if k != "history_store_parameters"},
        "persistent": parameters.persistent,
        "owner_name": parameters.owner_name,
        "owner_thing": parameters.owner_thing,
        "sequence": ring.last,
        "cleared": ring.cleared,
        "uncleared": ring.count,
        "pending": ring.count_after(ring.position),
        "lost": ring.dropped,
        "lag": 0.0 if oldest is None else max(0.0, (wall - oldest) / SECOND),
    }


def _load(parcels: list[Parcel]) -> tuple[Entries, Any]:
    loaded = [(parcel, entries) for parcel in parcels if (entries := parcel.load()) is not None]
    sequences = [np.arange(parcel.first, parcel.stop) for parcel, _ in loaded] or [np.empty(0, np.int64)]
    return Entries.concat([entries for _, entries in loaded]), sequences[0] if len(
        sequences
    ) == 1 else np.concatenate(sequences)
