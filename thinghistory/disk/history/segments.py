"""The available history on disk: segments of compressed pages, and keeping them few and within the limit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import ceil
from typing import Any, NamedTuple

import attrs
import numpy as np

from thinghistory.core.columnar.table import Array, Table
from thinghistory.core.damage import everywhere
from thinghistory.core.history.block import Block, join
from thinghistory.core.history.history import (
    History,
    MemoryPart,
    Part,
    gaps_in,
    index_of,
    mergeable,
    no_index,
    split_by_arrival,
)
from thinghistory.disk.encoding import codec
from thinghistory.disk.encoding.compression import compress_page, compress_table, expand_page, expand_table
from thinghistory.disk.files.cache import CacheKey
from thinghistory.disk.files.directory import Files, Sealed

_FAN_IN = 4
_EMPTY_INDEX = 2000  # bytes of objects around the arrays


class _Contents(NamedTuple):
    extents: Table
    places: Array  # each page's offset and length

    @property
    def nbytes(self) -> int:
        return (
            _EMPTY_INDEX + self.places.nbytes + sum(column.nbytes for column in vars(self.extents).values())
        )


class Segment(Part):
    """Page frames, and then the index twice. Only what is needed to skip a segment is kept in memory."""

    def __init__(self, file: Sealed, *saved: Any) -> None:
        self.file = file
        self.start, self.end, self.samples, self.nbytes, index_at, index_length, *self.gaps = saved
        self._index_place = index_at, index_length
        self._damaged: dict[int, Table] = {}

    def save(self) -> list[Any]:
        return [
            self.file.name,
            self.start,
            self.end,
            self.samples,
            self.nbytes,
            *self._index_place,
            *self.gaps,
        ]

    @classmethod
    def write(cls, files: Files, blocks: Sequence[Block]) -> Segment:
        pages = [page for block in join(blocks, all_of_them=True) for page in block.pages()]
        with files.writing(files.new_name("history")) as writer:
            places = np.array([writer.add(codec.encode(page)) for page in _compressed(pages)])
            index = index_of(pages)
            index_place = writer.add_twice(codec.encode([compress_table(index), places]))
        extent = int(index.start.min()), int(index.end.max()), int(index.samples.sum())
        return cls(writer.sealed, *extent, writer.size, *index_place, *gaps_in(index))

    def _contents(self) -> _Contents:
        found = self.file.files.indexes.get(CacheKey(self.file.name, 0), self._load_contents)
        return found or _Contents(no_index(), np.empty((0, 2), np.int64))

    def _load_contents(self) -> _Contents | None:
        if payload := self.file.read_either(*self._index_place, self.nbytes):
            index, places = codec.decode(payload)
            return _Contents(expand_table(index), places)
        self.unreadable = True
        return None

    @property
    def index(self) -> Table:
        return self._contents().extents

    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        index, places = self._contents()
        for number in numbers:
            if (payload := self.file.read(*places[number].tolist())) is None:
                self._damaged[number] = index[index.page == number]
                self.holes = list(self._damaged.values())
            elif page := expand_page(codec.decode(payload), series):
                yield from [page] if series is None else page.of_series(series)


def _compressed(pages: list[Block]) -> list[Any]:
    """On two cores, since closing waits for it. A program that is exiting can start no thread."""
    if len(pages) > 1:
        with suppress(RuntimeError):
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(2, "thinghistory compression") as pool:
                return list(pool.map(compress_page, pages))
    return list(map(compress_page, pages))


def settle(history: History, files: Files, limit: int, series: Table, *, purge: bool) -> History:
    """Writes out the stored parts that are still in memory, merges small segments, and evicts to `limit`.
    `series` is the catalog's; with `purge`, old segments are searched for deleted ones."""
    return _Settling(history, files, series).run(limit, purge)


@attrs.define
class _Settling:
    history: History
    files: Files
    series: Table

    def run(self, limit: int, purge: bool) -> History:
        segments = [part for part in self.history.stored if isinstance(part, Segment)]
        if purge:
            segments = [new for old in segments for new in self._purged(old)]
        fresh = [part for part in self.history.stored if isinstance(part, MemoryPart)]
        pieces = ceil(sum(part.nbytes for part in fresh) / min(max(limit // 4, 1 << 16), 1 << 25))
        segments += self._rewrite(fresh, pieces)
        if count := mergeable(segments, limit // 8, _FAN_IN):
            segments[-count:] = self._rewrite(segments[-count:])
        excess = sum(segment.nbytes for segment in segments) - limit
        while excess > 0:
            excess -= (oldest := segments.pop(0)).nbytes
            blocks = self._take([oldest])
            self.history = self.history.losing(blocks)
        return attrs.evolve(self.history, stored=tuple(segments))

    def _purged(self, segment: Segment) -> list[Segment]:
        return [segment] if self.series.live[segment.index.low].all() else self._rewrite([segment])

    def _take(self, parts: Sequence[Part]) -> list[Block]:
        """The samples of parts that are going away. What damage has cost them is noted as lost."""
        held = (block for part in parts for block in part.everything())
        blocks = [live for block in held for live in block.pick(self.series.live[block.series])]
        for part in parts:
            if part.unreadable:
                thing_count = int(self.series.thing.max()) + 1
                self.history = self.history.harmed(everywhere(thing_count, part.start, part.end))
            for hole in part.holes:
                self.history = self.history.harmed(hole)
        return blocks

    def _rewrite(self, parts: Sequence[Part], pieces: int = 1) -> list[Segment]:
        if not (blocks := self._take(parts)):
            return []
        shares = [piece / pieces for piece in range(1, pieces)]
        return [Segment.write(self.files, each) for each in split_by_arrival(blocks, shares) if each]
