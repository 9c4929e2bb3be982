"""The available history: the raw samples, in parts that follow one another by arrival.

A `History` is a value. A reader keeps the one it was given and needs no lock, whatever is added or evicted.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from math import ceil
from typing import Protocol

import attrs
import numpy as np

from thinghistory.core.columnar.table import Array, Table, distinct, find, integers
from thinghistory.core.columnar.values import no_samples
from thinghistory.core.history.block import Block, join, samples_of
from thinghistory.core.history.current import latest
from thinghistory.core.time.instants import DAY, EARLIEST, LATEST
from thinghistory.core.time.spans import Spans, unite

SLICE_SAMPLES = 500_000
_FAN_IN = 8
_MOST_GAPS = 4


def no_index() -> Table:
    return integers("thing", "low", "high", "start", "end", "samples", "page")


def index_of(pages: Sequence[Block]) -> Table:
    extents = [page.extents() for page in pages]
    return Table.concat(
        [no_index(), *(e.plus(page=np.full(len(e), number)) for number, e in enumerate(extents))]
    )


def gaps_in(index: Table) -> list[tuple[int, int]]:
    """The widest few. One device with a wrong clock would otherwise make every part span the present."""
    spans = unite(index.only("start", "end").plus(thing=np.zeros(len(index), np.int64)), _MOST_GAPS + 1)
    gaps = zip(spans.end[:-1].tolist(), spans.start[1:].tolist(), strict=True)
    return [(start, end) for start, end in gaps if end - start > DAY]


class Part(ABC):
    """Pages of samples whose times lie in `[start, end)`, with an index of their extents."""

    start: int
    end: int
    samples: int
    nbytes: int
    gaps: Sequence[Sequence[int]] = ()  # long stretches of that time, as [start, end), that have no sample
    holes: Sequence[Table] = ()  # the extents of pages that were found damaged
    unreadable = False  # whether its index was

    @property
    @abstractmethod
    def index(self) -> Table: ...

    @abstractmethod
    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        """Those pages, with only those series."""

    def extents(self, series: Array, start: int, end: int) -> Table:
        index = self.index
        index = index[(index.start < end) & (index.end > start)]
        return index[np.searchsorted(series, index.high, "right") > np.searchsorted(series, index.low)]

    def read(self, series: Array, start: int = EARLIEST, end: int = LATEST) -> list[Block]:
        numbers = distinct(self.extents(series, start, end).page).tolist()
        pages = self.pages(numbers, series) if numbers else ()
        return [block for page in pages for block in page.between(start, end)]

    def everything(self) -> list[Block]:
        return list(self.pages(distinct(self.index.page).tolist(), None))


class MemoryPart(Part):
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = list(blocks)
        self.start = min(int(block.time[block.edges[:-1]].min()) for block in blocks)
        self.end = max(int(block.time[block.edges[1:] - 1].max()) for block in blocks) + 1
        self.samples = sum(block.bits.size for block in blocks)
        self.nbytes = sum(block.nbytes for block in blocks)

    @cached_property
    def _pages(self) -> list[Block]:
        return [page for block in self.blocks for page in block.pages()]

    @cached_property
    def index(self) -> Table:
        return index_of(self._pages)

    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        for number in numbers:
            yield from [self._pages[number]] if series is None else self._pages[number].of_series(series)

    def everything(self) -> list[Block]:
        return self.blocks


def split_by_arrival(blocks: Sequence[Block], shares: Sequence[float]) -> Iterator[list[Block]]:
    """Cuts samples where those shares of their updates had arrived."""
    first, last = min(int(b.order.min()) for b in blocks), max(int(b.order.max()) for b in blocks)
    cuts = [first + ceil(share * (last + 1 - first)) for share in shares]
    for low, high in zip([-1, *cuts], [*cuts, LATEST], strict=True):
        yield [part for block in blocks for part in block.where((block.order >= low) & (block.order < high))]


def _only(part: Part, live: Array) -> list[Part]:
    if all(live[block.series].all() for block in part.everything()):
        return [part]
    blocks = [kept for block in part.everything() for kept in block.pick(live[block.series])]
    return [MemoryPart(blocks)] if blocks else []


class Measured(Protocol):
    samples: int
    nbytes: int


def mergeable(parts: Sequence[Measured], largest: int, fan_in: int) -> int:
    """How many of the last parts to merge: a row of small ones, none of which outweighs the rest. So a sample
    is copied a few times at most, and the parts stay few."""
    count = total = biggest = samples = 0
    for size, part in enumerate(reversed(parts), 1):
        total, biggest, samples = total + part.nbytes, max(biggest, part.nbytes), samples + part.samples
        if total > largest or samples > 2 * SLICE_SAMPLES:
            break
        if size >= fan_in and biggest * 2 <= total:
            count = size
    return count


@attrs.frozen(eq=False)
class History:
    stored: tuple[Part, ...] = ()  # compressed: in memory, on disk, or on their way there
    recent: tuple[Part, ...] = ()
    lost: Spans = attrs.Factory(Spans)  # covers every sample that was evicted
    relics: Table = attrs.Factory(no_samples)  # the latest evicted sample of each series, sorted by series
    damaged: Spans = attrs.Factory(Spans)  # covers every sample that damage to a file has taken

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.stored + self.recent

    def during(self, start: int, end: int) -> list[Part]:
        """The parts that may have samples of that time."""
        parts = (part for part in self.parts if part.start < end and part.end > start)
        return [part for part in parts if not any(low <= start and end <= high for low, high in part.gaps)]

    def plus(self, blocks: Sequence[Block], largest: int) -> History:
        recent = (*self.recent, MemoryPart(blocks))
        if count := mergeable(recent, largest, _FAN_IN):
            merged = MemoryPart(join(block for part in recent[-count:] for block in part.everything()))
            recent = (*recent[:-count], merged)
        return attrs.evolve(self, recent=recent)

    def losing(self, blocks: Sequence[Block]) -> History:
        """Notes that these samples are evicted."""
        lost = self.lost.copy()
        lost.add(Table.concat([no_index(), *map(Block.extents, blocks)]))
        lasts = samples_of(map(Block.last_rows, blocks))
        return attrs.evolve(self, lost=lost, relics=latest(Table.concat([self.relics, lasts])))

    def harmed(self, spans: Table) -> History:
        """Notes that damage may have taken samples from these spans (thing, start, end)."""
        damaged = self.damaged.copy()
        damaged.add(spans)
        return attrs.evolve(self, damaged=damaged)

    def within(self, limit: int) -> History:
        """Evicts what arrived first from a history in memory. It makes room for a while, not for one more."""
        history, excess = self, sum(part.nbytes for part in self.parts) - limit
        while excess > 0:
            oldest, share = history.parts[0], (excess + limit / 16) / history.parts[0].nbytes
            whole = share >= 1 or history.stored
            gone, kept = (
                (oldest.everything(), []) if whole else split_by_arrival(oldest.everything(), [share])
            )
            left = (MemoryPart(kept),) if kept else ()
            recent = history.recent if history.stored else left + history.recent[1:]
            history = attrs.evolve(history.losing(gone), stored=history.stored[1:], recent=recent)
            excess -= oldest.nbytes - sum(part.nbytes for part in left)
        return history

    def storing(self, old: Sequence[Part], new: Sequence[Part]) -> History:
        """Takes `new` in place of one stored part, or of the first recent ones, if those are still here."""
        if old[0] in self.stored:
            at = self.stored.index(old[0])
            return attrs.evolve(self, stored=(*self.stored[:at], *new, *self.stored[at + 1 :]))
        if self.recent[: len(old)] == tuple(old):
            return attrs.evolve(self, stored=(*self.stored, *new), recent=self.recent[len(old) :])
        return self

    def without(self, live: Array) -> History:
        """Frees the recent samples of the series that are not marked `live`."""
        recent = tuple(kept for part in self.recent for kept in _only(part, live))
        return attrs.evolve(self, recent=recent, relics=self.relics[live[self.relics.series]])

    def may_lack(self, thing: Array, start: Array, end: Array, series: Array | None = None) -> Array:
        """Marks the spans that may have lost samples; or, with `series`, samples of that series after the
        span's first instant. Damage is known once the span has been read."""
        lacking = self.lost.overlap(thing, start, end)
        if series is not None:
            lacking &= np.append(self.relics.time, EARLIEST)[find(self.relics.series, series)] > start
        lacking |= self.damaged.overlap(thing, start, end)
        for hole in (hole for part in self.stored for hole in part.holes):
            (damaged := Spans()).add(hole)
            lacking |= damaged.overlap(thing, start, end)
        for part in (part for part in self.stored if part.unreadable):
            lacking |= (start < part.end) & (end > part.start)
        return lacking

    def extents(self, series: Array, start: int, end: int) -> Table:
        return Table.concat(
            [no_index(), *(part.extents(series, start, end) for part in self.during(start, end))]
        )

    def slices(self, series: Array, start: int, end: int) -> list[tuple[int, int]]:
        """Cuts `[start, end)` into stretches that each hold a bounded number of samples of those series."""
        extents = self.extents(series, start, end).sorted("start")
        if not len(extents):
            return []
        start = max(start, int(extents.start[0]))
        crossings = np.flatnonzero(np.diff(np.cumsum(extents.samples) // SLICE_SAMPLES)) + 1
        cuts = [start, *distinct(extents.start[crossings][extents.start[crossings] > start]).tolist(), end]
        return list(pairwise(cuts))
