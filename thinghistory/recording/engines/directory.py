"""The engine of a recorder on a directory. It logs each change before applying it.

Syncs, checkpoints and the journal's next file each have a thread, so that none waits for another. All three
work outside the engine's lock.
"""

import copy
import logging
import threading
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from thinghistory.core import ops
from thinghistory.core.backoff import Backoff
from thinghistory.core.delivery.ring import EntryRange
from thinghistory.core.entries.entries import Entries
from thinghistory.core.errors import StorageError
from thinghistory.core.time.instants import LATEST, SECOND
from thinghistory.disk.checkpoint import Checkpoint
from thinghistory.disk.files.directory import Damage
from thinghistory.disk.files.system import release_memory
from thinghistory.disk.storage import Storage
from thinghistory.disk.wal.log import LEAST_RESERVE
from thinghistory.recording.clock import Clock
from thinghistory.recording.engines.background import BackgroundJob
from thinghistory.recording.engines.journal import Journal
from thinghistory.recording.engines.writable import WritableEngine

logger = logging.getLogger("thinghistory")

_OVERLOAD = 4  # times the size at which a checkpoint is due; then writers wait for it
_LARGEST_JOURNAL = 1 << 20


class DirectoryEngine(WritableEngine):
    def __init__(self, clock: Clock, storage: Storage, sync_interval: int) -> None:
        self.storage, journal = storage, Journal(storage.new_journal, _LARGEST_JOURNAL)
        self._failure: StorageError | None = None  # the last one, until the directory works again
        self._entries_logged = storage.log.serial  # the serial of the last frame that has entries
        self._sync_delay = max(sync_interval * 3 // 4, 1)  # records wait in the journal for the other quarter
        self._sync_at, self._sync_wanted = LATEST, False
        self._first_journal = 0  # the files before this one are gone
        self._checkpoint_at, self._checkpoint_backoff = 0, Backoff(1, 60)
        self._checkpointing = threading.Lock()
        self._syncer = BackgroundJob("thinghistory sync", self._sync_if_due)
        self._checkpointer = BackgroundJob("thinghistory checkpoint", self._checkpoint_if_due)
        self._preparer = BackgroundJob("thinghistory journal", journal.prepare)
        super().__init__(
            clock, storage.state, journal, storage.settings["node"], storage.limit, sync_interval
        )
        try:
            self._repair()
        except BaseException as error:  # a directory that exists still opens on a full disk
            if not (isinstance(error, StorageError) and storage.files.names("checkpoint")):
                self.broken = True
                self.close()
                raise

    def damage(self) -> list[Damage]:
        return self.storage.files.all_damage()

    def trouble(self) -> str | None:
        return str(self._failure) if self._failure else None

    def sync(self) -> None:
        super().sync()
        self._repair()
        self._sync()

    def sync_entries(self) -> None:
        if self.storage.log.synced < self._entries_logged:
            self._repair()
            self._sync_log()

    def _log(self, transaction: Sequence[ops.LoggedOp]) -> None:
        if self._failure and not self.storage.log.usable:
            raise copy.copy(self._failure)
        self.storage.log.append(transaction)
        if isinstance(transaction[0], ops.Close | ops.Register):
            self._entries_logged = self.storage.log.serial

    def _log_or_defer(self, op: ops.LoggedOp) -> None:
        self.storage.log.append_or_defer(op)

    def _repair(self) -> None:
        """Replaces a log that cannot be written to, or raises. It runs before a write, without the lock."""
        if self.closed:
            return
        if not self.storage.log.usable:
            self._checkpoint()
        elif self.storage.stale:  # new settings must not keep a full disk from being polled
            self._checkpoint_if_due()

    def _throttle(self) -> None:
        """Makes a writer wait for a far overdue checkpoint. It runs after a write, without the lock."""
        if self._checkpoint_due(_OVERLOAD):
            self._checkpoint_if_due()

    def _failed(self, error: StorageError) -> None:
        if not self._failure:
            logger.warning("%s cannot be written to for now: %s", self.storage.files.path, error)
        self._failure = copy.copy(error)  # without the traceback, which would keep its frames alive

    def _deadline(self) -> int:
        return min(super()._deadline(), self._sync_deadline(self.now()))

    def _plan_upkeep(self, now: int) -> None:
        if self._sync_deadline(now) <= now:
            self._sync_at, self._sync_wanted = LATEST, True
            self._syncer.poke()
        if self._checkpoint_due(1):
            self._checkpointer.poke()

    def _run_upkeep(self) -> None:
        self._checkpoint_if_due()
        self._sync_if_due()

    def _prepare_journal(self) -> None:
        self._preparer.poke()

    def _store_entries(self, entries: Iterable[Entries]) -> list[Entries | EntryRange]:
        return self.storage.keep(entries)

    def _shut_down(self) -> None:
        """Writes a last checkpoint. Without room for it, the log and the journal stay and have everything."""
        for job in self._syncer, self._checkpointer, self._preparer:
            job.stop()
        with closing(self.storage):
            with suppress(StorageError):
                self._sync_log()
            if not self.broken:
                self.storage.log.reserve = LEAST_RESERVE
                with suppress(StorageError):
                    self._checkpoint(final=True)
                    self.storage.drop_journals(LATEST)

    def _sync_deadline(self, now: int) -> int:
        if self._sync_at == LATEST and (self.storage.log.unsynced or self._failure):
            self._sync_at = now + max(self._sync_delay, SECOND // 2 if self._failure else 0)
        return self._sync_at

    def _sync_if_due(self) -> None:
        if self._sync_wanted:
            self._sync_wanted = False
            with suppress(StorageError):  # it has been noted, and will be tried again
                self._sync()

    def _sync(self) -> None:
        """Syncs the log, and removes the journal's files whose records it has."""
        folded = self._state.position[0]
        self._sync_log()
        if folded != self._first_journal:  # an old directory takes long to list
            self._first_journal = folded
            self.storage.drop_journals(folded)
        if self.storage.pressure < 1:
            self._failure = None

    def _sync_log(self) -> None:
        try:
            self.storage.log.sync()
        except StorageError as error:
            self._failed(error)
            raise

    def _checkpoint_due(self, pressure: float) -> bool:
        return self.now() >= self._checkpoint_at and self.storage.pressure >= pressure

    def _checkpoint_if_due(self) -> None:
        if self._checkpoint_due(1):
            with suppress(StorageError):
                self._checkpoint()

    def _checkpoint(self, *, final: bool = False) -> None:
        with self._checkpointing:
            try:
                with self._lock:
                    if self.broken or (not final and (self.closed or self.storage.pressure < 1)):
                        return
                    checkpoint = Checkpoint(self.storage, self.now(), self.clock.time_ns(), final=final)
                checkpoint.write()
            except StorageError as error:
                self._checkpoint_at = self.now() + round(self._checkpoint_backoff.next() * SECOND)
                self._failed(error)
                raise
            with self._lock:
                checkpoint.install()
            checkpoint.sweep()
            self._failure, self._checkpoint_at = None, 0
            self._checkpoint_backoff.reset()
            del checkpoint  # it holds a copy of the state
            release_memory()
