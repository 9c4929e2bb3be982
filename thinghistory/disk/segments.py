"""The available history on disk: segments of compressed pages, and keeping them few and within the limit."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import attrs
import numpy as np

from thinghistory.core.block import Block, join
from thinghistory.core.history import (
    History,
    MemoryPart,
    Part,
    index_of,
    mergeable,
    no_index,
    split_by_arrival,
)
from thinghistory.core.table import Array, Table, distinct
from thinghistory.disk import codec
from thinghistory.disk.compression import compress_page, compress_table, expand_page, expand_table
from thinghistory.disk.files import Files, Sealed

_FAN_IN = 4


class Segment(Part):
    """Page frames, and then the index twice. Only what is needed to skip a segment is kept in memory."""

    def __init__(
        self, file: Sealed, start: int, end: int, samples: int, nbytes: int, index_length: int
    ) -> None:
        self.file, self.start, self.end, self.samples, self.nbytes = file, start, end, samples, nbytes
        self._index_length = index_length
        self._damaged: dict[int, Table] = {}

    def save(self) -> list[Any]:
        return [self.file.name, self.start, self.end, self.samples, self.nbytes, self._index_length]

    @classmethod
    def write(cls, files: Files, blocks: Sequence[Block]) -> "Segment":
        pages = [page for block in join(blocks, all_of_them=True) for page in block.pages()]
        with files.writing(files.new_name("history")) as writer:
            places = np.array([writer.add(codec.encode(compress_page(page))) for page in pages])
            index = index_of(pages)
            payload = codec.encode([compress_table(index), places])
            (_, length), _ = writer.add(payload), writer.add(payload)
        extent = int(index.start.min()), int(index.end.max()), int(index.samples.sum())
        return cls(writer.sealed, *extent, writer.size, length)

    def _contents(self) -> tuple[Table, Array]:
        return self.file.files.cached(self.file.name, 0, self._load_contents)  # type: ignore[no-any-return]

    def _load_contents(self) -> tuple[Table, Array]:
        for copies in (2, 1):
            if payload := self.file.read(self.nbytes - copies * self._index_length, self._index_length):
                index, places = codec.decode(payload)
                return expand_table(index), places
        self.unreadable = True
        return no_index(), np.empty((0, 2), np.int64)

    @property
    def index(self) -> Table:
        return self._contents()[0]

    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        index, places = self._contents()
        for number in numbers:
            if (payload := self.file.read(*places[number].tolist())) is None:
                self._damaged[number] = index[index.page == number]
                self.holes = list(self._damaged.values())
            elif page := expand_page(codec.decode(payload), series):
                yield from [page] if series is None else page.of_series(series)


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
            segments = [
                new for old in segments for new in (self._rewrite([old]) if self._has_deleted(old) else [old])
            ]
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

    def _has_deleted(self, segment: Segment) -> bool:
        return not self.series.live[segment.index.low].all()

    def _take(self, parts: Sequence[Part]) -> list[Block]:
        """The samples of parts that are going away. What damage has cost them is noted as lost."""
        blocks = [
            b
            for part in parts
            for block in part.everything()
            for b in block.pick(self.series.live[block.series])
        ]
        holes = [hole for part in parts for hole in part.holes]
        for part in (part for part in parts if part.unreadable):
            things = distinct(self.series.thing)
            holes.append(
                Table(
                    thing=things, start=np.full(len(things), part.start), end=np.full(len(things), part.end)
                )
            )
        if holes:
            self.history = self.history.losing([], holes)
        return blocks

    def _rewrite(self, parts: Sequence[Part], pieces: int = 1) -> list[Segment]:
        if not (blocks := self._take(parts)):
            return []
        shares = [piece / pieces for piece in range(1, pieces)]
        return [Segment.write(self.files, each) for each in split_by_arrival(blocks, shares) if each]
