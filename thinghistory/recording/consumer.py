"""A consumer: reading a registration's closed entries, at least once, and clearing them."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from thinghistory.core import ops
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.parameters import HistoryParameters, checked_count
from thinghistory.core.time.instants import Duration
from thinghistory.recording.engines.live import Engine
from thinghistory.recording.polling import Poll, move, using, waiting
from thinghistory.recording.status import describe

if TYPE_CHECKING:
    from thinghistory.recording.recorder import Recorder


class Consumer:
    def __init__(self, recorder: Recorder, engine: Engine, token: str) -> None:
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
        return self._engine.state.registry.find(self.token).parameters

    @property
    def id(self) -> str:
        """With a sequence number, this names an entry for ever: a token may be used again, an id is not."""
        return self._engine.state.registry.find(self.token).id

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
        """`get_thing_history` for asyncio. It waits without a thread. A cancelled call takes no entries."""
        self._refuse_mirrored()
        return await Poll(self._engine, self.token, (max_count, min_count), timeout, clear, after).run_async()

    def clear_history(self, through: int | None = None) -> None:
        """Frees the entries that have been read, or those handed out up to the sequence `through`."""
        limit = None if through is None else checked_count(through, "through")
        with using(self._engine, self.token) as registration:
            move(self._engine, registration, cleared=registration.ring.position if limit is None else limit)

    def restart_history(self) -> None:
        """Goes back to the first entry that is not cleared."""
        with using(self._engine, self.token) as registration:
            registration.ring.position = registration.ring.cleared
            self._engine.wake(self.token)

    def watching(self, callback: Callable[[], object]) -> AbstractContextManager[None]:
        """Within this context the token does not expire, and `callback` is called whenever there may be new
        entries. It runs under the recorder's lock, so it should only set an event."""
        return waiting(self._engine, self.token, callback)

    def unregister(self, delete_store: bool = False) -> None:
        """Deletes the registration with its uncleared entries. A mirror is sealed, or else deleted."""
        self._engine.check()
        self._recorder._mirrors.detach(self, delete_store)
        self._engine.mend()
        with using(self._engine, self.token) as registration:
            self._engine.commit(ops.Unregister(self.token), durable=registration.persistent)

    def status(self) -> dict[str, Any]:
        with self._engine as state:
            status = describe(state.registry.find(self.token), self._engine.clock.time_ns())
        return status | self._recorder._mirror_status(self.token)

    def _refuse_mirrored(self) -> None:
        if self._recorder._mirrors.serves(self.token):
            raise InvalidValueError(f"the entries of {self.token!r} go to its history store: read them there")

    # For a pump, which reads the entries that callers may not.

    def _take(
        self,
        max_count: int,
        *,
        min_count: int = 0,
        timeout: Duration | None = 0,
        after: int | None = None,
        cancel: threading.Event | None = None,
    ) -> HistoryBatch:
        """After setting `cancel`, call `_wake` to end the wait."""
        return Poll(self._engine, self.token, (max_count, min_count), timeout, False, after).run(cancel)

    def _wake(self) -> None:
        with self._engine.lock:
            self._engine.wake(self.token)
