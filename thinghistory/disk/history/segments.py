"""Segments: the history's files, each of compressed pages and an index."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from thinghistory.core.columnar.arrays import Array
from thinghistory.core.history.block import Block, Extents, join
from thinghistory.core.history.parts import Part, gaps_in, index_of
from thinghistory.disk.encoding import codec
from thinghistory.disk.encoding.compression import compress_page, compress_table, expand_page, expand_table
from thinghistory.disk.files.cache import CacheKey
from thinghistory.disk.files.directory import Files, SealedFile

_EMPTY_INDEX = 2000  # bytes of objects around the arrays


class _Contents(NamedTuple):
    extents: Extents
    places: Array  # each page's offset and length

    @property
    def nbytes(self) -> int:
        return _EMPTY_INDEX + self.places.nbytes + self.extents.nbytes


class Segment(Part):
    """A file of page frames, followed by its index twice. Only what is needed to skip it stays in memory."""

    def __init__(self, file: SealedFile, *saved: Any) -> None:
        self.file = file
        self.start, self.end, self.samples, self.nbytes, index_at, index_length, *self.gaps = saved
        self._index_place = index_at, index_length
        self._damaged: dict[int, Extents] = {}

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
        return found or _Contents(Extents.blank(), np.empty((0, 2), np.int64))

    def _load_contents(self) -> _Contents | None:
        if payload := self.file.read_either(*self._index_place, self.nbytes):
            index, places = codec.decode(payload)
            return _Contents(expand_table(Extents, index), places)
        self.unreadable = True
        return None

    @property
    def index(self) -> Extents:
        return self._contents().extents

    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        index, places = self._contents()
        for number in numbers:
            if (payload := self.file.read(*places[number].tolist())) is None:
                self._damaged[number] = index[index.page == number]
                self.holes = list(self._damaged.values())
            else:
                yield from expand_page(codec.decode(payload), series)


def _compressed(pages: list[Block]) -> list[Any]:
    """Compresses pages on two cores, since closing waits for it; or on one, if the program is exiting."""
    if len(pages) > 1:
        with suppress(RuntimeError):
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(2, "thinghistory compression") as pool:
                return list(pool.map(compress_page, pages))
    return list(map(compress_page, pages))
