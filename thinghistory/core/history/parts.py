"""Parts: stretches of the history by arrival. Each is plain or compressed in memory, or a segment file."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import ceil
from typing import Protocol

import numpy as np

from thinghistory.core.columnar.arrays import Array, distinct
from thinghistory.core.history.block import Block, Extents
from thinghistory.core.time.instants import DAY, EARLIEST, LATEST
from thinghistory.core.time.spans import Spans

SLICE_SAMPLES = 500_000  # that a read holds at a time
_MOST_GAPS = 4


def index_of(pages: Sequence[Block]) -> Extents:
    return Extents.concat([page.extents(number) for number, page in enumerate(pages)])


def gaps_in(index: Extents) -> list[tuple[int, int]]:
    """Returns the few widest gaps. Without them, one wrong clock would make each part span the present."""
    spans = Spans(np.zeros_like(index.thing), index.start, index.end).united(_MOST_GAPS + 1)
    gaps = zip(spans.end[:-1].tolist(), spans.start[1:].tolist(), strict=True)
    return [(start, end) for start, end in gaps if end - start > DAY]


class Part(ABC):
    """Pages of samples whose times lie in `[start, end)`, with an index of their extents."""

    start: int
    end: int
    samples: int
    nbytes: int
    gaps: Sequence[Sequence[int]] = ()  # long stretches of that time, as [start, end), that have no sample
    holes: Sequence[Extents] = ()  # the extents of pages that were found damaged
    unreadable = False  # whether its index was found damaged

    @property
    @abstractmethod
    def index(self) -> Extents: ...

    @abstractmethod
    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        """Yields those pages, with only those series."""

    def extents(self, series: Array, start: int, end: int) -> Extents:
        index = self.index
        index = index[(index.start < end) & (index.end > start)]
        return index[np.searchsorted(series, index.high, "right") > np.searchsorted(series, index.low)]

    def read(self, series: Array, start: int = EARLIEST, end: int = LATEST) -> list[Block]:
        numbers = distinct(self.extents(series, start, end).page).tolist()
        pages = self.pages(numbers, series) if numbers else ()
        return [block for page in pages for block in page.between(start, end)]

    def blocks(self) -> list[Block]:
        return list(self.pages(distinct(self.index.page).tolist(), None))


class MemoryPart(Part):
    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = list(blocks)
        self.start = min(int(block.time[block.edges[:-1]].min()) for block in blocks)
        self.end = max(int(block.time[block.edges[1:] - 1].max()) for block in blocks) + 1
        self.samples = sum(block.bits.size for block in blocks)
        self.nbytes = sum(block.nbytes for block in blocks)

    @cached_property
    def _pages(self) -> list[Block]:
        return [page for block in self._blocks for page in block.pages()]

    @cached_property
    def index(self) -> Extents:
        return index_of(self._pages)

    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        for number in numbers:
            yield from [self._pages[number]] if series is None else self._pages[number].of_series(series)

    def blocks(self) -> list[Block]:
        return self._blocks


def live_blocks(parts: Iterable[Part], live: Array) -> list[Block]:
    """Returns the parts' samples of the series that are marked `live`."""
    return [kept for part in parts for block in part.blocks() for kept in block.pick(live[block.series])]


def split_by_arrival(blocks: Sequence[Block], shares: Sequence[float]) -> Iterator[list[Block]]:
    """Cuts the samples into lots by arrival, at those shares (0 to 1) of their updates."""
    first, last = min(int(b.order.min()) for b in blocks), max(int(b.order.max()) for b in blocks)
    cuts = [first + ceil(share * (last + 1 - first)) for share in shares]
    for low, high in zip([-1, *cuts], [*cuts, LATEST], strict=True):
        yield [part for block in blocks for part in block.where((block.order >= low) & (block.order < high))]


def in_lots(blocks: Sequence[Block], count: int) -> Iterator[list[Block]]:
    """Cuts the samples by arrival into up to `count` lots of about equal size."""
    return filter(None, split_by_arrival(blocks, [lot / count for lot in range(1, count)]) if blocks else ())


class Measured(Protocol):
    samples: int
    nbytes: int


def mergeable(parts: Sequence[Measured], largest: int, fan_in: int) -> int:
    """Returns how many of the last parts to merge.

    They must be `fan_in` small ones at least, and none may be larger than the rest together.

    So a sample is copied a few times at most, and the parts stay few.
    """
    count = total = biggest = samples = 0
    for size, part in enumerate(reversed(parts), 1):
        total, biggest, samples = total + part.nbytes, max(biggest, part.nbytes), samples + part.samples
        if total > largest or samples > 2 * SLICE_SAMPLES:
            break
        if size >= fan_in and biggest * 2 <= total:
            count = size
    return count
