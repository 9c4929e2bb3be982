"""Closed entries on disk, where a consumer's backlog waits without taking memory."""

from collections.abc import Iterable

import attrs

from thinghistory.core.entries import Entries
from thinghistory.core.ring import Parcel, packed
from thinghistory.disk import codec
from thinghistory.disk.compression import compress_table, expand_table
from thinghistory.disk.files import Files, Sealed, Writer

_WORTH_COMPRESSING = 256  # cells


@attrs.frozen(eq=False)
class Stowed:
    """Where a parcel's entries lie. Calling it loads them."""

    name: str
    offset: int
    length: int
    file: Sealed = attrs.field(metadata={"stored": False})

    @classmethod
    def within(cls, files: Files, name: str, offset: int, length: int) -> "Stowed":
        return cls(name, offset, length, files.sealed(name))

    def __call__(self) -> Entries | None:
        return self.file.files.cached(self.name, self.offset, self._load)  # type: ignore[no-any-return]

    def _load(self) -> Entries | None:
        if (payload := self.file.read(self.offset, self.length)) is None:
            return None
        stored = codec.decode(payload)
        return stored if isinstance(stored, Entries) else Entries(*map(expand_table, stored))


def stow(writer: Writer, parcels: Iterable[Parcel]) -> list[Parcel]:
    """Writes those parcels that are in memory, and gives ones that all point to files."""
    stowed = []
    for parcel in packed(parcels):
        if not isinstance(entries := parcel.source, Entries):
            stowed.append(parcel)
            continue
        large = len(entries.cells) >= _WORTH_COMPRESSING
        place = writer.add(
            codec.encode([*map(compress_table, (entries.rows, entries.cells))] if large else entries)
        )
        source = Stowed(writer.sealed.name, *place, writer.sealed)
        stowed.append(Parcel(parcel.first, parcel.count, source, 0, parcel.summary))
    return stowed
