"""Opens a directory for writing: takes its lock, recovers its state, and manages the log and journal."""

import mmap
import os
import platform
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from thinghistory.core.delivery.ring import EntryRange
from thinghistory.core.entries.entries import Entries
from thinghistory.core.errors import StorageError
from thinghistory.core.ingest import records
from thinghistory.core.state import State
from thinghistory.disk import backlog
from thinghistory.disk.files import frames, system
from thinghistory.disk.files.directory import Files, number_of, storage_errors
from thinghistory.disk.key_files import KeyFile
from thinghistory.disk.recovery import Image, journal_tail, recover
from thinghistory.disk.wal.log import LEAST_RESERVE, Log

_LOG_BYTES = 1 << 24
_LOG_FOLDS = 1500  # replaying one takes about a millisecond
_INLINE_PROPERTIES = 20_000


def default_limit(path: Path) -> int:
    return shutil.disk_usage(path).total // 2


class Storage:
    def __init__(self, path: Path, settings: dict[str, Any], defaults: dict[str, Any]) -> None:
        """Opens or makes the directory. `settings` replace the stored ones; `defaults` start a new one."""
        with storage_errors(path):
            path.mkdir(parents=True, exist_ok=True)
            self.files = Files(path)
            # A newer format is refused before anything is touched.
            for name in self.files.names("checkpoint"):
                with suppress(FileNotFoundError), (path / name).open("rb") as file:
                    frames.refuse_newer(file.read(len(frames.HEADER)), path / name)
            self.log = Log(self.files, 0, 0)
            self._lock = _lock(path)
            try:
                self._open(settings, defaults)
            except BaseException:
                self.close()
                raise

    def _open(self, settings: dict[str, Any], defaults: dict[str, Any]) -> None:
        self.files = Files(self.files.path)
        self.log, self.state, self.checkpoint_size = Log(self.files, 0, 0), State(), 0
        self.key_files: list[KeyFile] = []
        self.settings, stored, image = defaults | settings, {}, Image.of(self.files)
        logged = (any(log[len(frames.HEADER) :]) for log in image.logs.values())
        if image.checkpoint or self.files.names("history") or any(logged):
            found = recover(self.files, image)
            self.state, stored, self.checkpoint_size = found.state, found.settings, found.checkpoint_size
            self.settings, self.log = stored | settings, Log(self.files, found.log.serial, found.synced)
            self.key_files = found.key_files
            self.log.size, self.log.folds = found.log.size, len(found.log.transactions)
            if found.log.clean:
                self.log.resume(found.log_names, found.log.end, chain.from_iterable(found.log.transactions))
            else:
                self.log.salvage(found.log_names)
            for op in journal_tail(self.state, image.journals):
                self.state.apply(op)
                self.log.append_or_defer(op)
            self.files.count_from(self.state.position[0] + 1)
        self.state.largest_merge = 1 << 22  # a checkpoint merges the rest, on its own thread
        self.limit = self.settings["history_limit"] or default_limit(self.files.path)
        self.stale = self.settings != stored or bool(self.files.damage)

    def new_journal(self, size: int) -> tuple[int, mmap.mmap]:
        """Creates and maps a journal file, filled and synced throughout.

        So a full disk shows here, not as a fault in a later store to memory. After a power cut, the fill also
        marks each page that never reached the disk.
        """
        with storage_errors(self.files.path):
            self.log.set_reserve(6 * size + LEAST_RESERVE)  # for three files' records, and as much in entries
            with self.files.creating(name := self.files.new_name("journal")) as file, file:
                system.write(file, len(frames.HEADER), records.UNWRITTEN * (size // 8 - 2))
                system.sync(file)
                buffer = mmap.mmap(file.fileno(), size)
        return number_of(name), buffer

    def drop_journals(self, before: int) -> None:
        with suppress(OSError):
            for name in self.files.names("journal"):
                if number_of(name) < before:
                    self.files.remove(name)

    def keep(self, parts: Iterable[Entries]) -> list[Entries | EntryRange]:
        """Returns a new registration's first entries, moved to a backlog file if they are many."""
        few, parts = [], iter(parts)
        for entries in parts:
            few.append(entries)
            if sum(len(each.properties) for each in few) > _INLINE_PROPERTIES:
                break
        else:
            return list(few)
        with storage_errors(self.files.path):
            with self.files.writing(self.files.new_name("backlog")) as writer:
                ranges = (EntryRange(1, len(each), each) for each in chain(few, parts))
                spilled = [piece for held in ranges for piece in backlog.spill(writer, [held])]
            system.sync_directory(self.files.path)
        return list(spilled)

    @property
    def pressure(self) -> float:
        """How near a checkpoint is: from 1 on, it is due."""
        waiting = sum(part.nbytes for part in self.state.history.recent)
        log_bytes = max(_LOG_BYTES, 2 * self.checkpoint_size)
        shares = (
            self.log.size / log_bytes,
            self.log.folds / _LOG_FOLDS,
            waiting / max(self.limit / 4, 1 << 15),
        )
        return max(*shares, self.stale or not self.log.usable)

    def close(self) -> None:
        self.log.close()
        self._lock.release()


def _lock(path: Path) -> Any:
    import filelock

    lock, holder = filelock.FileLock(path / "lock", thread_local=False), path / "holder"
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        name = holder.read_text("utf-8", "replace").strip() if holder.exists() else ""
        raise StorageError(
            f"{path} is being recorded to by {name or 'another recorder'}: "
            "close that, or open it with read_only=True"
        ) from None
    with suppress(OSError):  # a full disk must not keep the recorder from opening
        holder.write_text(f"process {os.getpid()} on {platform.node()}\n", "utf-8")
    return lock
