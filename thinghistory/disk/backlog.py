"""Backlog files, in which consumers' uncleared entries wait without taking memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import attrs

from thinghistory.core.delivery.ring import EntryRange, repacked
from thinghistory.core.entries.entries import Entries, EntryRows, Properties
from thinghistory.core.history.parts import mergeable
from thinghistory.disk.encoding import codec
from thinghistory.disk.encoding.compression import compress_table, expand_table
from thinghistory.disk.encoding.schema import FrameAddress
from thinghistory.disk.files.cache import CacheKey
from thinghistory.disk.files.directory import Files, FrameWriter, SealedFile

_WORTH_COMPRESSING = 256  # properties
_EMPTY_ENTRIES = 4000  # bytes of objects around the arrays
_FAN_IN = 4
_LARGEST_MERGE = 1 << 25  # bytes of entries as they are in memory


class _Loaded(NamedTuple):
    entries: Entries
    nbytes: int


@attrs.frozen(eq=False)
class BacklogFrame(FrameAddress):
    """Entries in a backlog file. Calling it loads them, or returns None if they are damaged."""

    file: SealedFile

    @classmethod
    def within(cls, files: Files, address: FrameAddress) -> BacklogFrame:
        return cls(address.name, address.offset, address.length, files.sealed(address.name))

    def __call__(self) -> Entries | None:
        loaded = self.file.files.entries.get(CacheKey(self.name, self.offset), self._load)
        return None if loaded is None else loaded.entries

    def _load(self) -> _Loaded | None:
        if (payload := self.file.read(self.offset, self.length)) is None:
            return None
        entries = codec.decode(payload)
        if not isinstance(entries, Entries):
            entries = Entries(expand_table(EntryRows, entries[0]), expand_table(Properties, entries[1]))
        return _Loaded(entries, _EMPTY_ENTRIES + int(entries.byte_offsets[-1]))


def file_of(held: EntryRange) -> str | None:
    return held.source.name if isinstance(held.source, BacklogFrame) else None


@attrs.define
class _Share:
    """The uncleared entries in one file."""

    samples: int = 0
    nbytes: int = 0


def worth_merging(ranges: Iterable[EntryRange]) -> set[str]:
    """Returns the newest files of these ranges if they are many and small. Each checkpoint adds one."""
    shares: defaultdict[str, _Share] = defaultdict(_Share)
    for held in ranges:
        if name := file_of(held):
            shares[name].samples += held.count
            shares[name].nbytes += held.size.nbytes
    names = sorted(shares)
    count = mergeable([shares[name] for name in names], _LARGEST_MERGE, _FAN_IN)
    return set(names[len(names) - count :])


def fetched(ranges: Iterable[EntryRange], names: set[str]) -> Iterator[EntryRange]:
    """Yields the ranges, loading those in these files. A damaged one stays, to be counted as lost."""
    for held in ranges:
        entries = held.load() if file_of(held) in names else None
        yield held if entries is None else EntryRange(held.first, held.count, entries)


def spill(writer: FrameWriter, ranges: Iterable[EntryRange]) -> list[EntryRange]:
    """Writes the ranges that are in memory, and returns ranges that all point to files."""
    spilled = []
    for held in repacked(ranges):
        if not isinstance(entries := held.source, Entries):
            spilled.append(held)
            continue
        large = len(entries.properties) >= _WORTH_COMPRESSING
        stored = [compress_table(entries.rows), compress_table(entries.properties)] if large else entries
        source = BacklogFrame(writer.sealed.name, *writer.add(codec.encode(stored)), writer.sealed)
        spilled.append(EntryRange(held.first, held.count, source, 0, held.size))
    return spilled
