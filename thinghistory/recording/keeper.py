"""The upkeep of a directory: syncing and checkpoints, on their own thread, outside the engine's lock."""

import logging
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from thinghistory.core.errors import StorageError
from thinghistory.core.times import LATEST, SECOND
from thinghistory.disk.log import LEAST_RESERVE
from thinghistory.disk.storage import Storage
from thinghistory.recording.background import Background

if TYPE_CHECKING:
    from thinghistory.recording.engine import Engine

logger = logging.getLogger("thinghistory")

_OVERLOAD = 4  # times the size at which a checkpoint is due; then writers wait for it


class Keeper:
    def __init__(self, engine: "Engine", storage: Storage, sync_interval: int) -> None:
        self.trouble: str | None = None  # the last failure, until the directory works again
        self._engine, self._storage, self._interval = engine, storage, sync_interval
        self._sync_at = LATEST
        self._sync_wanted = False
        self._retry_at = 0
        self._checkpointing = threading.Lock()
        self._threads = (
            Background("thinghistory upkeep", self.work),
            Background("thinghistory journal", engine.journal.prepare),
        )

    def deadline(self, now: int) -> int:
        """Records have already waited in the journal for up to a quarter of the interval."""
        if self._sync_at == LATEST and (self._storage.log.unsynced or self.trouble):
            self._sync_at = max(now + max(self._interval * 3 // 4, 1), self._retry_at)
        return self._sync_at

    def review(self, now: int) -> None:
        if self.deadline(now) <= now:
            self._sync_at, self._sync_wanted = LATEST, True
        if self._sync_wanted or self._checkpoint_due(1):
            self._threads[0].poke()

    def _checkpoint_due(self, pressure: float) -> bool:
        return self._engine.now() >= self._retry_at and self._storage.pressure >= pressure

    def work(self) -> None:
        with suppress(StorageError):  # it has been noted, and will be tried again
            if self._checkpoint_due(1):
                self.checkpoint()
        with suppress(StorageError):
            if self._sync_wanted:
                self._sync_wanted = False
                self.sync()

    def assist(self) -> None:
        self._threads[1].poke()
        if self._checkpoint_due(_OVERLOAD):
            self.work()

    def repair(self) -> None:
        """A log that cannot be written to is replaced as soon as somebody needs it."""
        if not self._storage.log.usable or self._storage.stale:
            self.checkpoint()

    def failed(self, error: StorageError) -> None:
        if self.trouble is None:
            logger.warning(
                "%s cannot be written to, and will be tried again: %s", self._storage.files.path, error
            )
        self.trouble, self._retry_at = str(error), self._engine.now() + 2 * SECOND

    def sync_log(self) -> None:
        try:
            self._storage.log.sync()
        except StorageError as error:
            self.failed(error)
            raise

    def sync(self) -> None:
        """Also removes the journal's files whose records are now synced in the log."""
        folded = self._engine.state.position[0]
        self.sync_log()
        self._storage.drop_journals(folded)
        if self._storage.pressure < 1:
            self.trouble = None

    def checkpoint(self, *, final: bool = False) -> None:
        engine, storage = self._engine, self._storage
        with self._checkpointing:
            try:
                with engine.lock:
                    if engine.broken or (not final and (engine.closed or storage.pressure < 1)):
                        return
                    engine.state.now, engine.state.wall = engine.now(), engine.clock.time_ns()
                    snapshot = storage.begin()
                storage.write(snapshot, final=final)
            except StorageError as error:
                self.failed(error)
                raise
            with engine.lock:
                storage.finish(snapshot)
            storage.sweep(snapshot)
            self.trouble, self._retry_at = None, 0

    def close(self) -> None:
        """Without room for a checkpoint, the log and the journal stay as they are: they have everything."""
        for thread in self._threads:
            thread.stop()
        try:
            with suppress(StorageError):
                self.sync_log()
            if not self._engine.broken:
                self._storage.log.reserve = LEAST_RESERVE
                with suppress(StorageError):
                    self.checkpoint(final=True)
                    self._storage.drop_journals(LATEST)
        finally:
            self._storage.close()
