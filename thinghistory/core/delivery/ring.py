"""One consumer's closed entries, with its read and cleared positions.

Entries lie in *parcels*: runs of successive sequence numbers, which share their columns with other consumers'
or point to a file. A dropped entry leaves a gap in the numbers, and that is how losses are counted.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

import attrs
import numpy as np

from thinghistory.core.columnar.table import Array, changes, edges_of
from thinghistory.core.entries.entries import Entries
from thinghistory.core.time.instants import LATEST

Loader = Callable[[], Entries | None]  # None: the file is damaged

PARCEL_ROWS = 8192
_LOOSE = 32  # small parcels that are packed into one


class Summary(NamedTuple):
    nbytes: int
    earliest_end: int
    latest_end: int


@attrs.frozen(eq=False, slots=False)
class Parcel:
    first: int  # sequence
    count: int
    source: Entries | Loader
    offset: int = 0
    known: tuple[int, int, int] | None = None  # `summary`, where working it out would read a file

    @property
    def stop(self) -> int:
        return self.first + self.count

    def _all(self) -> Entries | None:
        return self.source if isinstance(self.source, Entries) else self.source()

    def load(self) -> Entries | None:
        entries = self._all()
        return None if entries is None else entries[self.offset : self.offset + self.count]

    def weights(self) -> Array:
        """The bytes before each entry, and after the last."""
        entries = self._all()
        weights = np.zeros(self.count + 1, np.int64) if entries is None else entries.weights[self.offset :]
        return np.asarray(weights[: self.count + 1] - weights[0])

    def ends(self) -> Array:
        entries = self._all()
        if entries is None:
            return np.full(self.count, LATEST)
        return entries.rows.end[self.offset : self.offset + self.count]

    @cached_property
    def summary(self) -> Summary:
        if self.known:
            return Summary(*self.known)
        ends = self.ends()
        return Summary(int(self.weights()[-1]), int(ends.min()), int(ends.max()))

    def clip(self, first: int, stop: int = LATEST) -> list[Parcel]:
        first, stop = max(first, self.first), min(stop, self.stop)
        if first >= stop:
            return []
        if stop - first == self.count:
            return [self]
        return [Parcel(first, stop - first, self.source, self.offset + first - self.first)]

    def since(self, time: int) -> list[Parcel]:
        """The entries that end at `time` or later."""
        if self.summary.earliest_end >= time:
            return [self]
        if self.summary.latest_end < time:
            return []
        fresh = self.ends() >= time
        runs = ((low, high) for low, high in pairwise(edges_of(changes(fresh)).tolist()) if fresh[low])
        return [part for low, high in runs for part in self.clip(self.first + low, self.first + high)]

    def pieces(self) -> Iterator[Parcel]:
        for first in range(self.first, self.stop, PARCEL_ROWS):
            yield from self.clip(first, first + PARCEL_ROWS)


def packed(parcels: Iterable[Parcel]) -> Iterator[Parcel]:
    """Joins and cuts the parcels that are in memory into ones of up to `PARCEL_ROWS` entries."""
    run: list[Parcel] = []
    for parcel in parcels:
        if not isinstance(parcel.source, Entries):
            yield from [*_joined(run), parcel]
            run = []
            continue
        for piece in parcel.pieces():
            if run and (piece.first != run[-1].stop or piece.stop - run[0].first > PARCEL_ROWS):
                yield from _joined(run)
                run = []
            run.append(piece)
    yield from _joined(run)


def _joined(run: list[Parcel]) -> list[Parcel]:
    entries = Entries.concat([entries for parcel in run if (entries := parcel.load())])
    return [Parcel(run[0].first, len(entries), entries)] if run else []


@attrs.define(eq=False)
class Ring:
    parcels: deque[Parcel] = attrs.Factory(deque)
    last: int = 0  # the sequence of the newest entry
    position: int = 0  # read up to here
    handed: int = 0  # handed out, at some time, up to here
    cleared: int = 0
    dropped: int = 0  # in all
    count: int = 0
    _loose: int = 0

    def push(self, parcel: Parcel) -> None:
        self.parcels.append(parcel)
        self.last, self.count = parcel.stop - 1, self.count + parcel.count
        self._loose = self._loose + 1 if parcel.count < 256 else 0
        if min(self._loose, len(self.parcels)) >= _LOOSE:
            tail = [self.parcels.pop() for _ in range(_LOOSE)][::-1]
            self.parcels.extend(packed(tail))
            self._loose = 0

    def after(self, sequence: int, most: int = 0) -> list[Parcel]:
        """The parcels of the first `most` entries after `sequence`; with 0, of all."""
        found, left = [], most or LATEST
        skipped = bisect_right(self.parcels, sequence + 1, key=lambda parcel: parcel.stop)
        for parcel in islice(self.parcels, skipped, None):
            first = max(parcel.first, sequence + 1)
            found += parcel.clip(first, first + left)
            if not (left := left - found[-1].count):
                break
        return found

    def count_after(self, sequence: int) -> int:
        if not self.parcels or self.count == self.last + 1 - self.parcels[0].first:
            return max(0, min(self.count, self.last - sequence))
        return sum(parcel.count for parcel in self.after(sequence))

    def clear(self, through: int) -> None:
        self.cleared, self.position = max(self.cleared, through), max(self.position, through)
        self._free(through)

    def _free(self, through: int) -> None:
        while self.parcels and self.parcels[0].first <= through:
            self.count -= (oldest := self.parcels.popleft()).count
            for rest in oldest.clip(through + 1):
                self.parcels.appendleft(rest)
                self.count += rest.count

    def limit(self, max_count: int, max_bytes: int) -> None:
        """Drops the oldest entries, but never the newest."""
        before = self.count
        if max_count and self.count > max_count:
            self._free(self.after(0, self.count - max_count)[-1].stop - 1)
        excess = sum(parcel.summary.nbytes for parcel in self.parcels) - max_bytes if max_bytes else 0
        while excess > 0 and self.count > 1:
            oldest = self.parcels[0]
            surplus = min(int(np.searchsorted(oldest.weights(), excess)), oldest.count, self.count - 1)
            self._free(oldest.first + surplus - 1)
            excess -= oldest.summary.nbytes
        self.dropped += before - self.count

    def expire(self, before: int) -> None:
        if any(parcel.summary.earliest_end < before for parcel in self.parcels):
            held = self.count
            self.replace(part for parcel in self.parcels for part in parcel.since(before))
            self.dropped += held - self.count

    def replace(self, parcels: Iterable[Parcel]) -> None:
        self.parcels = deque(parcels)
        self.count = sum(parcel.count for parcel in self.parcels)

    def swap(self, stowed: list[Parcel]) -> None:
        """Takes these copies on disk in place of the same entries, in memory or in other files."""
        stops = [parcel.stop for parcel in stowed]
        parcels: list[Parcel] = []
        for first, stop in self._runs():
            inside = stowed[bisect_right(stops, first) : bisect_right(stops, stop) + 1]
            parcels += [part for parcel in inside for part in parcel.clip(first, stop)]
        self.replace([*parcels, *self.after(stops[-1] - 1)])

    def _runs(self) -> list[tuple[int, int]]:
        runs: list[tuple[int, int]] = []
        for parcel in self.parcels:
            follows = runs and runs[-1][1] == parcel.first
            runs.append((runs.pop()[0] if follows else parcel.first, parcel.stop))
        return runs
