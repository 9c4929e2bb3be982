"""Cuts a read into pages. A cursor holds a time, so a late page costs no more than the first.

Entries of that time may come or go between two pages, so the cursor also knows the last one that was given.
"""

import re
from collections.abc import Iterable
from hashlib import blake2b
from typing import Self

import attrs
import numpy as np

from thinghistory.core.entries.batch import HistoryBatch, HistoryEntry
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.time.instants import EARLIEST, LATEST
from thinghistory.formats.output.wide import json_rows

PAGE_BYTES = 16 << 20
_AT_ONCE = 256


@attrs.frozen
class Cursor:
    """The last entry given has the time `time_ns` and the `mark`.

    It was number `place` among those of that time, and number `count` among all.
    """

    time_ns: int = EARLIEST
    place: int = 0
    count: int = 0
    mark: str = ""

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        parts = re.fullmatch(r"(-?[0-9]{1,19})_([1-9][0-9]{0,14})_([0-9]{1,15})_([0-9a-f]{16})", text)
        if not parts or abs(int(parts[1])) > LATEST:
            raise InvalidValueError("cursor must be the one in an answer's next")
        return cls(int(parts[1]), int(parts[2]), int(parts[3]), parts[4])

    def __str__(self) -> str:
        return f"{self.time_ns}_{self.place}_{self.count}_{self.mark}"

    @classmethod
    def at(cls, batch: HistoryBatch, row: int, count: int) -> Self:
        """Returns the cursor after a row. All entries of one time are in one batch."""
        last = batch[row]
        return cls(last.time_ns, row + 1 - int(batch.times_ns.searchsorted(last.time_ns)), count, _mark(last))

    def next_row(self, batch: HistoryBatch) -> int:
        """Returns the row after the cursor or, if that entry is gone, the first row with its time."""
        first, stop = (int(batch.times_ns.searchsorted(self.time_ns, side)) for side in ("left", "right"))
        peers = batch[first:stop]
        if 0 < self.place <= len(peers) and _mark(peers[self.place - 1]) == self.mark:
            return first + self.place
        return first + next((place for place, each in enumerate(peers, 1) if _mark(each) == self.mark), 0)


def _mark(entry: HistoryEntry) -> str:
    """Hashes an entry, to identify it among those of its time: by its thing, and an update by its values."""
    known_by = entry.thing, entry.values if entry.end_ns == entry.time_ns else None
    return blake2b(repr(known_by).encode(), digest_size=8).hexdigest()


def page(batches: Iterable[HistoryBatch], cursor: Cursor, limit: int) -> tuple[list[bytes], Cursor | None]:
    """Returns the JSON of the entries that follow `cursor`, and the next cursor, if there are more."""
    texts: list[bytes] = []
    size, last = 0, (HistoryBatch(), 0)
    for batch in batches:
        at = cursor.next_row(batch)
        while at < len(batch):
            count = cursor.count + len(texts)
            if len(texts) == limit or size > PAGE_BYTES:
                return texts, Cursor.at(*last, count)
            part = batch[at : at + min(_AT_ONCE, limit - len(texts))]
            found = attrs.evolve(part, sequences=np.arange(len(part)) + count + 1).json_entries()
            texts += found
            size, at = size + sum(map(len, found)), at + len(part)
            last = batch, at - 1
    return texts, None


def wide_page(
    batches: Iterable[HistoryBatch], cursor: Cursor, limit: int
) -> tuple[list[bytes], Cursor | None]:
    """Does `page` for wide rows. It ends with the time of the entry that reaches the limit."""
    taken, count, more = list[HistoryBatch](), 0, False
    for batch in batches:
        batch = batch[int(batch.times_ns.searchsorted(cursor.time_ns, "right")) :]
        if more := bool(batch) and count >= limit:
            break
        if batch:
            times = batch.times_ns
            taken.append(batch[: int(times.searchsorted(times[min(limit - count, len(batch)) - 1], "right"))])
            count += len(taken[-1])
            if more := len(taken[-1]) < len(batch):
                break
    whole = HistoryBatch.concat(taken)
    return [*json_rows(whole)], Cursor.at(whole, len(whole) - 1, cursor.count + count) if more else None
