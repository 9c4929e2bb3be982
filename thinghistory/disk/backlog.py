"""Closed entries on disk, where a consumer's backlog waits without taking memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import attrs

from thinghistory.core.delivery.ring import Parcel, packed
from thinghistory.core.entries.entries import Entries
from thinghistory.core.history.history import mergeable
from thinghistory.disk.encoding import codec
from thinghistory.disk.encoding.compression import compress_table, expand_table
from thinghistory.disk.files.cache import CacheKey
from thinghistory.disk.files.directory import Files, Sealed, Writer

_WORTH_COMPRESSING = 256  # cells
_EMPTY_ENTRIES = 4000  # bytes of objects around the arrays
_FAN_IN = 4
_LARGEST_MERGE = 1 << 25  # bytes of entries as they are in memory, where a parcel of them is at a time


class _Loaded(NamedTuple):
    entries: Entries
    nbytes: int


@attrs.frozen(eq=False)
class Stowed:
    """Where a parcel's entries lie. Calling it loads them."""

    name: str
    offset: int
    length: int
    file: Sealed = attrs.field(metadata={"stored": False})

    @classmethod
    def within(cls, files: Files, name: str, offset: int, length: int) -> Stowed:
        return cls(name, offset, length, files.sealed(name))

    def __call__(self) -> Entries | None:
        loaded = self.file.files.entries.get(CacheKey(self.name, self.offset), self._load)
        return None if loaded is None else loaded.entries

    def _load(self) -> _Loaded | None:
        if (payload := self.file.read(self.offset, self.length)) is None:
            return None
        stored = codec.decode(payload)
        entries = stored if isinstance(stored, Entries) else Entries(*map(expand_table, stored))
        return _Loaded(entries, _EMPTY_ENTRIES + int(entries.weights[-1]))


def file_of(parcel: Parcel) -> str | None:
    return parcel.source.name if isinstance(parcel.source, Stowed) else None


@attrs.define
class _Share:
    """The uncleared entries in one file."""

    samples: int = 0
    nbytes: int = 0


def worth_merging(parcels: Iterable[Parcel]) -> set[str]:
    """The newest files of these parcels, if they are many and small: each checkpoint adds one."""
    shares: defaultdict[str, _Share] = defaultdict(_Share)
    for parcel in parcels:
        if name := file_of(parcel):
            shares[name].samples += parcel.count
            shares[name].nbytes += parcel.summary.nbytes
    names = sorted(shares)
    count = mergeable([shares[name] for name in names], _LARGEST_MERGE, _FAN_IN)
    return set(names[len(names) - count :])


def fetched(parcels: Iterable[Parcel], names: set[str]) -> Iterator[Parcel]:
    """The parcels, with those in these files in memory. A damaged one stays, to be counted as lost."""
    for parcel in parcels:
        entries = parcel.load() if file_of(parcel) in names else None
        yield parcel if entries is None else Parcel(parcel.first, parcel.count, entries)


def stow(writer: Writer, parcels: Iterable[Parcel]) -> list[Parcel]:
    """Writes those parcels that are in memory, and gives ones that all point to files."""
    stowed = []
    for parcel in packed(parcels):
        if not isinstance(entries := parcel.source, Entries):
            stowed.append(parcel)
            continue
        large = len(entries.cells) >= _WORTH_COMPRESSING
        stored = [compress_table(entries.rows), compress_table(entries.cells)] if large else entries
        source = Stowed(writer.sealed.name, *writer.add(codec.encode(stored)), writer.sealed)
        stowed.append(Parcel(parcel.first, parcel.count, source, 0, parcel.summary))
    return stowed
