"""The engine of a read-only recorder. It follows a directory that another process may be writing to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thinghistory.core import ops
from thinghistory.core.errors import StorageError
from thinghistory.core.state import State
from thinghistory.disk.files.directory import Damage
from thinghistory.disk.follower import Follower, retried
from thinghistory.disk.storage import default_limit
from thinghistory.recording.clock import Clock
from thinghistory.recording.engines.engine import Engine
from thinghistory.recording.engines.journal import Journal


class ReadOnlyEngine(Engine):
    def __init__(self, clock: Clock, path: Path) -> None:
        self._follower = retried(lambda: Follower(path))
        settings = self._follower.found.settings
        limit = settings["history_limit"] or default_limit(path)
        super().__init__(clock, self._follower.state, Journal(), settings["node"], limit)

    @contextmanager
    def read(self) -> Iterator[State]:
        with self._lock:
            if self.closed:
                raise self._closed_error()
            self._follower = retried(self._follower.latest)
            self._state = self._follower.state
            yield self._state

    def check_writable(self) -> None:
        raise (
            self._closed_error()
            if self.closed
            else StorageError(f"{self._follower.files.path} was opened read-only")
        )

    def damage(self) -> list[Damage]:
        return self._follower.files.all_damage()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._state.apply(ops.DropHistory())
