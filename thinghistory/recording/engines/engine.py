"""The base class of engines. `Recorder`, `Thing` and `Consumer` reach the state only through one."""

import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from weakref import WeakSet

from thinghistory.core.errors import ClosedError
from thinghistory.core.registry import Registration
from thinghistory.core.state import State
from thinghistory.disk.files.directory import Damage
from thinghistory.recording.clock import Clock
from thinghistory.recording.engines.journal import Journal
from thinghistory.recording.engines.signals import SignalSafeLock
from thinghistory.recording.engines.waiters import Waiters

_engines: WeakSet[Engine] = WeakSet()


class Engine(ABC):
    """Holds a recorder's state behind a lock. Its subclasses run in memory, on a directory, or read-only."""

    def __init__(self, clock: Clock, state: State, journal: Journal, node: str, history_limit: int) -> None:
        self.clock, self.journal, self.node, self.history_limit = clock, journal, node, history_limit
        self.waiters = Waiters()
        self.closed = False
        self._state, self._lock = state, SignalSafeLock()
        self._why_closed = "the recorder is closed"
        _engines.add(self)

    @abstractmethod
    def read(self) -> AbstractContextManager[State]:
        """Locks the state and brings it up to date, so that it shows every call that has returned."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raises if the recorder cannot be changed."""

    @abstractmethod
    def close(self) -> None: ...

    def now(self) -> int:
        """Returns the recorder's monotonic time."""
        return self._state.now

    def registration(self, token: str) -> Registration:
        """Returns a registration without taking the lock, for its fields that do not move."""
        return self._state.registry.find(token)

    def damage(self) -> list[Damage]:
        return []

    def trouble(self) -> str | None:
        """Returns why the directory cannot be written to at present, if it cannot."""
        return None

    def _closed_error(self) -> ClosedError:
        return ClosedError(self._why_closed)

    def _disown(self) -> None:
        """Closes a forked child's copy without touching the files, and replaces locks that may be stuck."""
        self.closed = True
        self._why_closed = "the recorder belongs to the parent process: open one after the fork"
        self._lock, self.waiters = SignalSafeLock(), Waiters()
        self.journal.disown(self._closed_error)


def _disown_all() -> None:
    for engine in _engines:
        engine._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
