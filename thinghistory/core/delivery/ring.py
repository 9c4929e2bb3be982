"""The ring buffer: one consumer's closed entries, with its read and cleared positions.

Entries lie in ranges of successive sequence numbers. A range shares its columns with other consumers' ranges,
or points to a file. A dropped entry leaves a gap in the numbers, which is how losses are counted.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, changes, edges_of
from thinghistory.core.entries.entries import Entries
from thinghistory.core.time.instants import LATEST

EntryLoader = Callable[[], Entries | None]  # returns None if the file is damaged

RANGE_ENTRIES = 8192
_LOOSE = 32  # small ranges that are joined into one


class RangeSize(NamedTuple):
    nbytes: int
    earliest_end: int
    latest_end: int


@attrs.frozen(eq=False, slots=False)
class EntryRange:
    first: int  # sequence
    count: int
    source: Entries | EntryLoader
    offset: int = 0
    known_size: tuple[int, int, int] | None = None  # for one on disk, so that `size` reads no file

    @property
    def stop(self) -> int:
        return self.first + self.count

    def _all(self) -> Entries | None:
        return self.source if isinstance(self.source, Entries) else self.source()

    def load(self) -> Entries | None:
        entries = self._all()
        return None if entries is None else entries[self.offset : self.offset + self.count]

    def byte_offsets(self) -> Array:
        """Returns the bytes before each entry, and then of all."""
        entries = self._all()
        byte_offsets = (
            np.zeros(self.count + 1, np.int64) if entries is None else entries.byte_offsets[self.offset :]
        )
        return np.asarray(byte_offsets[: self.count + 1] - byte_offsets[0])

    def ends(self) -> Array:
        entries = self._all()
        if entries is None:
            return np.full(self.count, LATEST)
        return entries.rows.end[self.offset : self.offset + self.count]

    @cached_property
    def size(self) -> RangeSize:
        if self.known_size:
            return RangeSize(*self.known_size)
        ends = self.ends()
        return RangeSize(int(self.byte_offsets()[-1]), int(ends.min()), int(ends.max()))

    def clip(self, first: int, stop: int = LATEST) -> list[EntryRange]:
        first, stop = max(first, self.first), min(stop, self.stop)
        if first >= stop:
            return []
        if stop - first == self.count:
            return [self]
        return [EntryRange(first, stop - first, self.source, self.offset + first - self.first)]

    def since(self, time: int) -> list[EntryRange]:
        """Returns the ranges of its entries that end at `time` or later."""
        if self.size.earliest_end >= time:
            return [self]
        if self.size.latest_end < time:
            return []
        fresh = self.ends() >= time
        runs = ((low, high) for low, high in pairwise(edges_of(changes(fresh)).tolist()) if fresh[low])
        return [part for low, high in runs for part in self.clip(self.first + low, self.first + high)]

    def pieces(self) -> Iterator[EntryRange]:
        for first in range(self.first, self.stop, RANGE_ENTRIES):
            yield from self.clip(first, first + RANGE_ENTRIES)


def repacked(ranges: Iterable[EntryRange]) -> Iterator[EntryRange]:
    """Joins and cuts the ranges that are in memory into ones of up to `RANGE_ENTRIES` entries."""
    run: list[EntryRange] = []
    for held in ranges:
        if not isinstance(held.source, Entries):
            yield from [*_joined(run), held]
            run = []
            continue
        for piece in held.pieces():
            if run and (piece.first != run[-1].stop or piece.stop - run[0].first > RANGE_ENTRIES):
                yield from _joined(run)
                run = []
            run.append(piece)
    yield from _joined(run)


def _joined(run: list[EntryRange]) -> list[EntryRange]:
    entries = Entries.concat([entries for held in run if (entries := held.load())])
    return [EntryRange(run[0].first, len(entries), entries)] if run else []


@attrs.define(eq=False)
class Ring:
    ranges: deque[EntryRange] = attrs.Factory(deque)
    last: int = 0  # the sequence of the newest entry
    position: int = 0  # read up to here
    handed: int = 0  # handed out, at some time, up to here
    cleared: int = 0
    dropped: int = 0  # in all
    count: int = 0
    _loose: int = 0

    def push(self, held: EntryRange) -> None:
        self.ranges.append(held)
        self.last, self.count = held.stop - 1, self.count + held.count
        self._loose = self._loose + 1 if held.count < 256 else 0
        if min(self._loose, len(self.ranges)) >= _LOOSE:
            tail = [self.ranges.pop() for _ in range(_LOOSE)][::-1]
            self.ranges.extend(repacked(tail))
            self._loose = 0

    def after(self, sequence: int, most: int = 0) -> list[EntryRange]:
        """Returns the ranges of the first `most` entries after `sequence`; with 0, of all."""
        found, left = [], most or LATEST
        skipped = bisect_right(self.ranges, sequence + 1, key=lambda held: held.stop)
        for held in islice(self.ranges, skipped, None):
            first = max(held.first, sequence + 1)
            found += held.clip(first, first + left)
            if not (left := left - found[-1].count):
                break
        return found

    def count_after(self, sequence: int) -> int:
        if not self.ranges or self.count == self.last + 1 - self.ranges[0].first:
            return max(0, min(self.count, self.last - sequence))
        return sum(held.count for held in self.after(sequence))

    def clear(self, through: int) -> None:
        self.cleared, self.position = max(self.cleared, through), max(self.position, through)
        self._free(through)

    def _free(self, through: int) -> None:
        while self.ranges and self.ranges[0].first <= through:
            self.count -= (oldest := self.ranges.popleft()).count
            for rest in oldest.clip(through + 1):
                self.ranges.appendleft(rest)
                self.count += rest.count

    def trim(self, max_count: int, max_bytes: int) -> None:
        """Drops the oldest entries down to those limits, but never the newest."""
        before = self.count
        if max_count and self.count > max_count:
            self._free(self.after(0, self.count - max_count)[-1].stop - 1)
        excess = sum(held.size.nbytes for held in self.ranges) - max_bytes if max_bytes else 0
        while excess > 0 and self.count > 1:
            oldest = self.ranges[0]
            surplus = min(int(np.searchsorted(oldest.byte_offsets(), excess)), oldest.count, self.count - 1)
            self._free(oldest.first + surplus - 1)
            excess -= oldest.size.nbytes
        self.dropped += before - self.count

    def copy(self) -> Ring:
        return attrs.evolve(self, ranges=deque(self.ranges))

    def expire(self, before: int) -> None:
        """Drops the entries that end before that time."""
        if any(held.size.earliest_end < before for held in self.ranges):
            count = self.count
            self.replace(part for held in self.ranges for part in held.since(before))
            self.dropped += count - self.count

    def replace(self, ranges: Iterable[EntryRange]) -> None:
        self.ranges = deque(ranges)
        self.count = sum(held.count for held in self.ranges)

    def swap(self, spilled: list[EntryRange]) -> None:
        """Replaces entries in memory, or in older files, with these copies on disk."""
        stops = [held.stop for held in spilled]
        ranges: list[EntryRange] = []
        for first, stop in self._runs():
            inside = spilled[bisect_right(stops, first) : bisect_right(stops, stop) + 1]
            ranges += [part for held in inside for part in held.clip(first, stop)]
        self.replace([*ranges, *self.after(stops[-1] - 1)])

    def _runs(self) -> list[tuple[int, int]]:
        runs: list[tuple[int, int]] = []
        for held in self.ranges:
            follows = runs and runs[-1][1] == held.first
            runs.append((runs.pop()[0] if follows else held.first, held.stop))
        return runs
