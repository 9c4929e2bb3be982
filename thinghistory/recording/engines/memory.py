"""The upkeep of a history in memory: a thread compresses its older parts, outside the engine's lock.

No writer waits for that. If the parts were evicted or merged meanwhile, the work is dropped.
"""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import TYPE_CHECKING

from thinghistory.core.columnar.table import Array, Table
from thinghistory.core.history.block import Block, join
from thinghistory.core.history.history import History, Part, index_of, split_by_arrival
from thinghistory.core.time.instants import SECOND
from thinghistory.disk.encoding import codec
from thinghistory.disk.encoding.compression import compress_page, expand_page
from thinghistory.disk.files.system import release_memory
from thinghistory.recording.engines.background import Background

if TYPE_CHECKING:
    from thinghistory.recording.engines.live import Engine

KEPT_PLAIN = 1 << 24  # bytes of the newest samples, which late values need
_PART = 1 << 23  # bytes before compressing: at least that, and up to four times as many
_PAGE_ROWS = 1 << 16  # after each column of a page, the thread may wait 5 ms for the interpreter
_GRACE = SECOND // 4  # a short burst has the processor to itself


class CompressedPart(Part):
    def __init__(self, blocks: Sequence[Block]) -> None:
        pages = [page for block in join(blocks, all_of_them=True) for page in block.pages(_PAGE_ROWS)]
        self._pages = [codec.encode(compress_page(page)) for page in pages]
        self._index = index = index_of(pages)
        self.start, self.end = int(index.start.min()), int(index.end.max())
        self.samples = int(index.samples.sum())
        self.nbytes = sum(map(len, self._pages)) + sum(column.nbytes for column in vars(index).values())

    @property
    def index(self) -> Table:
        return self._index

    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        for number in numbers:
            if page := expand_page(codec.decode(self._pages[number]), series):
                yield from [page] if series is None else page.of_series(series)


class Compactor:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._thread = Background("thinghistory compactor", self._work)
        self._due_since: int | None = None
        self._deleted = False

    def review(self, now: int) -> None:
        """After samples have come."""
        if not _surplus(self._engine.state.history):
            self._due_since = None
            return
        self._due_since = now if self._due_since is None else self._due_since
        if now - self._due_since >= _GRACE:
            self._thread.poke()

    def purge(self) -> None:
        """After a thing has been deleted."""
        if self._engine.state.history.stored:
            self._deleted = True
            self._thread.poke()

    def stop(self) -> None:
        self._thread.stop()

    def _work(self) -> float | None:
        state = self._engine.state
        with self._engine.lock:
            live = state.catalog.series.live.copy()
            if not (old := self._with_deleted(state.history, live) or _surplus(state.history)):
                return None
        new = _compressed(old, live)
        with self._engine.lock:
            state.history = state.history.storing(old, new)
        del old
        release_memory()
        return 0

    def _with_deleted(self, history: History, live: Array) -> list[Part]:
        found = (part for part in history.stored if not live[part.index.low].all())
        first = next(found, None) if self._deleted else None
        self._deleted = first is not None
        return [first] if first else []


def _compressed(parts: Sequence[Part], live: Array) -> list[Part]:
    blocks = [
        kept for part in parts for block in part.everything() for kept in block.pick(live[block.series])
    ]
    pieces = ceil(sum(block.nbytes for block in blocks) / (4 * _PART))
    lots = split_by_arrival(blocks, [piece / pieces for piece in range(1, pieces)]) if blocks else ()
    return [CompressedPart(lot) for lot in lots if lot]


def _surplus(history: History) -> list[Part]:
    """The oldest plain parts, once there are enough of them."""
    plain, taken = sum(part.nbytes for part in history.recent), 0
    for count, part in enumerate(history.recent, 1):
        if (taken := taken + part.nbytes) >= _PART:
            return list(history.recent[:count]) if plain >= KEPT_PLAIN + _PART else []
    return []
