"""A consumer: reading a registration's closed entries, at least once, and clearing them."""

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from thinghistory.core import checks, ops
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import Duration
from thinghistory.recording.engines.engine import Engine
from thinghistory.recording.engines.writable import writable
from thinghistory.recording.polling import Poll
from thinghistory.recording.status import describe


class Mirroring(Protocol):
    """What a consumer needs of its recorder's mirrors."""

    def serves(self, token: str) -> bool: ...

    def status(self, token: str) -> dict[str, Any]: ...

    def detach(self, consumer: Consumer, delete_store: bool) -> None: ...


class Consumer:
    def __init__(self, engine: Engine, mirrors: Mirroring, token: str) -> None:
        self.token = token
        self._engine, self._mirrors = engine, mirrors

    def __repr__(self) -> str:
        return f"<Consumer {self.token!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Consumer) and (other._engine, other.token) == (self._engine, self.token)

    def __hash__(self) -> int:
        return hash(self.token)

    @property
    def parameters(self) -> HistoryParameters:
        return self._engine.registration(self.token).parameters

    @property
    def id(self) -> str:
        """The id of this registration. Unlike a token, it is never used again."""
        return self._engine.registration(self.token).id

    def get_thing_history(
        self,
        max_count: int = 1000,
        *,
        min_count: int = 0,
        timeout: Duration | None = 0,
        clear: bool = False,
        after: int | None = None,
    ) -> HistoryBatch:
        """Returns the entries after the read position, and moves it; with `max_count=0`, all of them.

        It waits up to `timeout` for `min_count` of them. With `after`, it returns the uncleared entries after
        that sequence instead, and leaves the position alone.
        """
        self._refuse_mirrored()
        return Poll(self._engine, self.token, (max_count, min_count), timeout, clear, after).run()

    async def get_thing_history_async(
        self,
        max_count: int = 1000,
        *,
        min_count: int = 0,
        timeout: Duration | None = 0,
        clear: bool = False,
        after: int | None = None,
    ) -> HistoryBatch:
        """Does `get_thing_history` for asyncio. It waits with no thread, and if cancelled takes nothing."""
        self._refuse_mirrored()
        return await Poll(self._engine, self.token, (max_count, min_count), timeout, clear, after).run_async()

    async def __aiter__(self) -> AsyncIterator[HistoryBatch]:
        """Yields each batch of new entries until the recorder closes. It clears none."""
        while not self._engine.closed:
            if batch := await self.get_thing_history_async(min_count=1, timeout=None):
                yield batch

    def clear_history(self, through: int | None = None) -> None:
        """Frees the entries that have been read, or those handed out up to the sequence `through`."""
        limit = None if through is None else checks.count(through, "through")
        with (engine := writable(self._engine)).use(self.token) as registration:
            engine.move(registration, cleared=registration.ring.position if limit is None else limit)

    def restart_history(self) -> None:
        """Goes back to the first entry that is not cleared."""
        with writable(self._engine).use(self.token) as registration:
            registration.ring.position = registration.ring.cleared
            self._wake()

    def watching(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        """Returns a context that keeps the token alive, and calls `callback` when entries may be new.

        The callback may run under the recorder's lock, so it should only set an event.
        """
        return writable(self._engine).waiters.waiting(self.token, callback)

    def unregister(self, delete_store: bool = False) -> None:
        """Deletes the registration with its uncleared entries. A mirror is sealed, or else deleted."""
        engine = writable(self._engine)
        self._mirrors.detach(self, delete_store)
        with engine.write() as (state, commit):
            commit(ops.Unregister(self.token), durable=state.registry.find(self.token).persistent)

    def status(self) -> dict[str, Any]:
        with self._engine.read() as state:
            status = describe(state.registry.find(self.token), self._engine.clock.time_ns())
        return status | mirror_status(self._mirrors, self.token)

    def _refuse_mirrored(self) -> None:
        if self._mirrors.serves(self.token):
            raise InvalidValueError(f"the entries of {self.token!r} go to its history store: read them there")

    # For a pump, which reads the entries that callers may not.

    def _take(self, max_count: int, timeout: float, stop: threading.Event) -> HistoryBatch:
        """Waits for one entry or more. To end the wait, set `stop` and call `_wake`."""
        return Poll(self._engine, self.token, (max_count, 1), timeout, False, None).run(stop)

    def _wake(self) -> None:
        self._engine.waiters.wake(self.token)


def mirror_status(mirrors: Mirroring, token: str) -> dict[str, Any]:
    return {"mirror": mirrors.status(token)} if mirrors.serves(token) else {}
