"""Writes a checkpoint: the history and the backlogs to their files, and the rest of the state to one more."""

import zlib
from contextlib import suppress
from typing import Any

import attrs

from thinghistory.core.delivery.ring import Parcel, Ring
from thinghistory.core.entries.entries import Entries
from thinghistory.disk import backlog, key_files
from thinghistory.disk.encoding import codec
from thinghistory.disk.files import system
from thinghistory.disk.files.directory import kind_of, name_of, number_of, storage_errors
from thinghistory.disk.history import segments
from thinghistory.disk.storage import Storage


@attrs.define
class _Backlog:
    token: str | None  # of a persistent registration
    ring: Ring
    parcels: list[Parcel]


class Checkpoint:
    """Making one, and `install`, need the state to stand still. During `write` it goes on changing.

    `final` leaves out the entries that do not outlive the recorder.
    """

    def __init__(self, storage: Storage, *, final: bool) -> None:
        self._storage, self._files, state = storage, storage.files, storage.state
        self._saved, self._journal = state.save(), state.position[0]
        self._keys, self._now = state.keys.copy(), state.now
        self._backlogs = [
            _Backlog(each.token if each.persistent else None, each.ring, list(each.ring.parcels))
            for each in state.registry.registrations.values()
            if each.ring.parcels and (each.persistent or not final)
        ]
        # These backlog files stay until the next checkpoint, whatever becomes of their entries meanwhile. A
        # clearing may not be synced yet, and a registration that is logged during `write` names the old ones.
        self._needed: set[str] = set()
        with storage_errors(self._files.path):
            self._mark = storage.log.rotate()
        self._history = state.history = attrs.evolve(state.history, stored=state.history.parts, recent=())

    def write(self) -> None:
        storage, series = self._storage, self._saved["catalog"].series
        settings = storage.settings | {"purged": int((~series.live).sum())}
        with storage_errors(self._files.path):
            purge = settings != storage.settings
            self._history = segments.settle(self._history, self._files, storage.limit, series, purge=purge)
            self._stow()
            stored_keys, newest_keys = key_files.settle(storage.key_files, self._files, self._keys, self._now)
            keys = {"key_files": [each.save() for each in stored_keys], "newest_keys": newest_keys}
            size = self._publish(zlib.compress(codec.encode(self._contents(settings) | keys), 1))
        storage.settings, storage.checkpoint_size, storage.stale = settings, size, False
        storage.key_files = stored_keys
        storage.log.checkpointed(self._mark)

    def _stow(self) -> None:
        parcels = [parcel for each in self._backlogs for parcel in each.parcels]
        self._needed.update(filter(None, map(backlog.file_of, parcels)))
        if any(isinstance(parcel.source, Entries) for parcel in parcels):
            merging = backlog.worth_merging(parcels)
            with self._files.writing(name := self._files.new_name("backlog")) as writer:
                for each in self._backlogs:
                    each.parcels = backlog.stow(writer, backlog.fetched(each.parcels, merging))
            self._needed.add(name)

    def _contents(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {
            "settings": settings,
            "log": self._mark.name,
            "serial": self._mark.serial,
            "state": self._saved,
            "segments": [part.save() for part in self._history.stored if isinstance(part, segments.Segment)],
            "lost": self._history.lost.slots,
            "damaged": self._history.damaged.slots,
            "relics": self._history.relics,
            "parcels": [(each.token, each.parcels) for each in self._backlogs if each.token],
        }

    def _publish(self, payload: bytes) -> int:
        """The files that it names must be on the disk before it is."""
        path = self._files.path
        with self._files.writing(name := self._files.new_name("unfinished")) as writer:
            writer.add_twice(payload)
        system.sync_directory(path)
        system.rename(path / name, path / name_of("checkpoint", number_of(name)))
        system.sync_directory(path)
        return writer.size

    def install(self) -> None:
        """Lets go of the copies in memory."""
        state = self._storage.state
        state.history = attrs.evolve(self._history, recent=state.history.recent)
        while self._backlogs:
            each = self._backlogs.pop()
            each.ring.swap(each.parcels)

    def sweep(self) -> None:
        """Removes what it has made needless, and what earlier writers left unfinished."""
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
