"""The upkeep of a directory: syncs, checkpoints and the journal's next file. Each has a thread, so that none
waits for another, and is done outside the engine's lock."""

import logging
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from thinghistory.core.errors import StorageError
from thinghistory.core.time.instants import LATEST, SECOND
from thinghistory.disk.checkpoint import Checkpoint
from thinghistory.disk.files.system import release_memory
from thinghistory.disk.storage import Storage
from thinghistory.disk.wal.log import LEAST_RESERVE
from thinghistory.recording.engines.background import Background

if TYPE_CHECKING:
    from thinghistory.recording.engines.live import Engine

logger = logging.getLogger("thinghistory")

_OVERLOAD = 4  # times the size at which a checkpoint is due; then writers wait for it
_LONGEST_BACK_OFF = 60 * SECOND


class Keeper:
    def __init__(self, engine: Engine, storage: Storage, sync_interval: int) -> None:
        self.trouble: str | None = None  # the last failure, until the directory works again
        self._engine, self._storage = engine, storage
        self._interval = max(sync_interval * 3 // 4, 1)  # records wait in the journal for the other quarter
        self._sync_at, self._sync_wanted = LATEST, False
        self._retry_at = self._back_off = 0  # of checkpoints
        self._dropped = 0  # the journal's files before this one are gone
        self._checkpointing = threading.Lock()
        self._syncer = Background("thinghistory sync", self._sync_if_due)
        self._checkpointer = Background("thinghistory checkpoint", self._checkpoint_if_due)
        self._preparer = Background("thinghistory journal", engine.journal.prepare)

    def deadline(self, now: int) -> int:
        if self._sync_at == LATEST and (self._storage.log.unsynced or self.trouble):
            self._sync_at = now + max(self._interval, SECOND // 2 if self.trouble else 0)
        return self._sync_at

    def review(self, now: int) -> None:
        if self.deadline(now) <= now:
            self._sync_at, self._sync_wanted = LATEST, True
            self._syncer.poke()
        if self._checkpoint_due(1):
            self._checkpointer.poke()

    def work(self) -> None:
        """Does what is due in the caller's thread."""
        self._checkpoint_if_due()
        self._sync_if_due()

    def prepare(self) -> None:
        self._preparer.poke()

    def assist(self) -> None:
        if self._checkpoint_due(_OVERLOAD):
            self._checkpoint_if_due()

    def repair(self) -> None:
        """A log that cannot be written to is replaced as soon as somebody needs it."""
        if not self._storage.log.usable:
            self._checkpoint()
        elif self._storage.stale:  # new settings must not keep a full disk from being polled and cleared
            self._checkpoint_if_due()

    def failed(self, error: StorageError) -> None:
        if self.trouble is None:
            logger.warning("%s cannot be written to for now: %s", self._storage.files.path, error)
        self.trouble = str(error)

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
        if folded != self._dropped:  # an old directory takes long to list
            self._dropped = folded
            self._storage.drop_journals(folded)
        if self._storage.pressure < 1:
            self.trouble = None

    def _sync_if_due(self) -> None:
        if self._sync_wanted:
            self._sync_wanted = False
            with suppress(StorageError):  # it has been noted, and will be tried again
                self.sync()

    def _checkpoint_due(self, pressure: float) -> bool:
        return self._engine.now() >= self._retry_at and self._storage.pressure >= pressure

    def _checkpoint_if_due(self) -> None:
        if self._checkpoint_due(1):
            with suppress(StorageError):
                self._checkpoint()

    def _checkpoint(self, *, final: bool = False) -> None:
        engine = self._engine
        with self._checkpointing:
            try:
                with engine.lock:
                    if engine.broken or (not final and (engine.closed or self._storage.pressure < 1)):
                        return
                    engine.state.now, engine.state.wall = engine.now(), engine.clock.time_ns()
                    making = Checkpoint(self._storage, final=final)
                making.write()
            except StorageError as error:
                self._back_off = min(2 * self._back_off or SECOND, _LONGEST_BACK_OFF)
                self._retry_at = engine.now() + self._back_off
                self.failed(error)
                raise
            with engine.lock:
                making.install()
            making.sweep()
            self.trouble, self._retry_at, self._back_off = None, 0, 0
            del making  # it has the copy of the state that it wrote
            release_memory()

    def close(self) -> None:
        """Without room for a checkpoint, the log and the journal stay as they are: they have everything."""
        for thread in self._syncer, self._checkpointer, self._preparer:
            thread.stop()
        try:
            with suppress(StorageError):
                self.sync_log()
            if not self._engine.broken:
                self._storage.log.reserve = LEAST_RESERVE
                with suppress(StorageError):
                    self._checkpoint(final=True)
                    self._storage.drop_journals(LATEST)
        finally:
            self._storage.close()
