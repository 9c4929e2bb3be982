"""Writes a checkpoint: the history and the backlogs to their files, and the rest of the state to one more."""

import zlib
from contextlib import suppress
from typing import Any

import attrs

from thinghistory.core import ops
from thinghistory.core.delivery.ring import EntryRange, Ring
from thinghistory.core.entries.entries import Entries
from thinghistory.disk import backlog, key_files
from thinghistory.disk.encoding import codec
from thinghistory.disk.files import system
from thinghistory.disk.files.directory import kind_of, name_of, number_of, storage_errors
from thinghistory.disk.history.compaction import Compaction
from thinghistory.disk.history.segments import Segment
from thinghistory.disk.storage import Storage


@attrs.define
class _Backlog:
    token: str | None  # of a persistent registration
    ring: Ring
    ranges: list[EntryRange]


class Checkpoint:
    """One checkpoint. Construct and `install` it under the engine's lock; `write` and `sweep` need none.

    `final` leaves out the entries that do not outlive the recorder.
    """

    def __init__(self, storage: Storage, now: int, wall: int, *, final: bool) -> None:
        self._storage, self._files, state = storage, storage.files, storage.state
        with storage_errors(self._files.path):
            self._mark = storage.log.rotate()
        state.apply(ops.Freeze(now, wall))
        self._saved, self._journal = state.save(), state.position[0]
        self._keys, self._now = state.idempotency_keys.copy(), state.now
        self._backlogs = [
            _Backlog(each.token if each.persistent else None, each.ring, list(each.ring.ranges))
            for each in state.registry.registrations.values()
            if each.ring.ranges and (each.persistent or not final)
        ]
        # These backlog files stay until the next checkpoint, whatever becomes of their entries meanwhile. A
        # clearing may not be synced yet, and a registration that is logged during `write` names the old ones.
        self._needed: set[str] = set()
        self._history = state.history
        self._changes: list[ops.Op] = []  # for `install`

    def write(self) -> None:
        storage, series = self._storage, self._saved.catalog.series
        settings = storage.settings | {"purged": int((~series.live).sum())}
        with storage_errors(self._files.path):
            purge = settings != storage.settings
            compact = Compaction(self._files, series).run(self._history.stored, storage.limit, purge=purge)
            self._history = self._history.compacted(compact.old, compact.new, compact.losses)
            self._spill()
            self._changes = [compact, *(ops.Spill(each.ring, each.ranges) for each in self._backlogs)]
            stored_keys, newest_keys = key_files.store(storage.key_files, self._files, self._keys, self._now)
            keys = {"key_files": [each.save() for each in stored_keys], "newest_keys": newest_keys}
            size = self._publish(zlib.compress(codec.encode(self._contents(settings) | keys), 1))
        storage.settings, storage.checkpoint_size, storage.stale = settings, size, False
        storage.key_files = stored_keys
        storage.log.checkpointed(self._mark)

    def _spill(self) -> None:
        ranges = [held for each in self._backlogs for held in each.ranges]
        self._needed.update(filter(None, map(backlog.file_of, ranges)))
        if any(isinstance(held.source, Entries) for held in ranges):
            merging = backlog.worth_merging(ranges)
            with self._files.writing(name := self._files.new_name("backlog")) as writer:
                for each in self._backlogs:
                    each.ranges = backlog.spill(writer, backlog.fetched(each.ranges, merging))
            self._needed.add(name)

    def _contents(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {
            "settings": settings,
            "log": self._mark.name,
            "serial": self._mark.serial,
            "state": self._saved,
            "segments": [part.save() for part in self._history.stored if isinstance(part, Segment)],
            "lost": self._history.losses.evicted.slots,
            "damaged": self._history.losses.damaged.slots,
            "relics": self._history.losses.last_evicted,
            "parcels": [(each.token, each.ranges) for each in self._backlogs if each.token],
        }

    def _publish(self, payload: bytes) -> int:
        """Writes the checkpoint file and returns its size. The files that it names reach the disk first."""
        path = self._files.path
        with self._files.writing(name := self._files.new_name("unfinished")) as writer:
            writer.add_twice(payload)
        system.sync_directory(path)
        system.rename(path / name, path / name_of("checkpoint", number_of(name)))
        system.sync_directory(path)
        return writer.size

    def install(self) -> None:
        """Puts the new files in place of the parts and entries in memory, and of the merged files."""
        self._backlogs = []
        while self._changes:
            self._storage.state.apply(self._changes.pop())

    def sweep(self) -> None:
        """Removes the files that are no longer needed, and those that earlier writers left unfinished."""
        with suppress(OSError):
            names = self._files.names()
            first_kept = {"checkpoint": self._files.names("checkpoint")[-1], "log": self._mark.name}
            used = self._files.in_use() | self._needed
            for name in names:
                if kind_of(name) in first_kept:
                    needless = name < first_kept[kind_of(name)]
                else:
                    needless = kind_of(name) != "journal" and name not in used
                if needless:
                    self._files.remove(name)
        self._storage.drop_journals(self._journal)
