"""Cuts a read into pages. A cursor holds a time, so a late page costs no more than the first."""

import re
from collections.abc import Iterable
from typing import Self

import attrs
import numpy as np

from thinghistory.core.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.times import checked_ns

PAGE_BYTES = 16 << 20
_AT_ONCE = 256


@attrs.frozen
class Cursor:
    """The next page skips `skip` entries of those at or after `time_ns`. `count` came before it."""

    time_ns: int | None = None
    skip: int = 0
    count: int = 0

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        parts = re.fullmatch(r"(-?[0-9]{1,19})_([0-9]{1,15})_([0-9]{1,15})", text)
        if not parts:
            raise InvalidValueError("cursor must be the one in an answer's next")
        return cls(checked_ns(int(parts[1]), "cursor"), int(parts[2]), int(parts[3]))

    def __str__(self) -> str:
        return f"{self.time_ns}_{self.skip}_{self.count}"

    def past(self, part: HistoryBatch) -> "Cursor":
        times = part.times_ns
        last = int(times[-1])
        earlier = self.skip if last == self.time_ns else 0
        return Cursor(last, earlier + int((times == last).sum()), self.count + len(part))


def page(batches: Iterable[HistoryBatch], cursor: Cursor, limit: int) -> tuple[list[bytes], Cursor | None]:
    """The JSON of the entries that follow `cursor`, and the next cursor, if there are more."""
    texts: list[bytes] = []
    size, since, skip = 0, cursor.time_ns, cursor.skip
    for batch in batches:
        first = 0 if since is None else int(np.searchsorted(batch.times_ns, since))
        skipped = min(skip, len(batch) - first)
        at, skip = first + skipped, skip - skipped
        while at < len(batch):
            if len(texts) == limit or size > PAGE_BYTES:
                return texts, cursor
            part = batch[at : at + min(_AT_ONCE, limit - len(texts))]
            found = attrs.evolve(part, sequences=np.arange(len(part)) + cursor.count + 1).json_entries()
            texts += found
            size, at, cursor = size + sum(map(len, found)), at + len(part), cursor.past(part)
    return texts, None
