"""The engine of a recorder in memory. It evicts at the limit, and compresses older parts on a thread.

No writer waits for the compression. If the parts are evicted or merged meanwhile, its result is dropped.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import ceil
from typing import Any

from thinghistory.core import ops
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.history.block import Block, Extents, join
from thinghistory.core.history.history import SampleHistory
from thinghistory.core.history.parts import Part, in_lots, index_of, live_blocks
from thinghistory.core.state import State
from thinghistory.core.time.instants import SECOND
from thinghistory.disk.encoding import codec
from thinghistory.disk.encoding.compression import compress_page, expand_page
from thinghistory.disk.files.system import release_memory
from thinghistory.recording.clock import Clock
from thinghistory.recording.engines.background import BackgroundJob
from thinghistory.recording.engines.journal import Journal
from thinghistory.recording.engines.writable import WritableEngine

DEFAULT_LIMIT = 256 << 20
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
        self.samples, self.nbytes = int(index.samples.sum()), sum(map(len, self._pages)) + index.nbytes

    @property
    def index(self) -> Extents:
        return self._index

    def pages(self, numbers: Sequence[int], series: Array | None) -> Iterator[Block]:
        for number in numbers:
            yield from expand_page(codec.decode(self._pages[number]), series)


class MemoryEngine(WritableEngine):
    def __init__(self, clock: Clock, settings: dict[str, Any], sync_interval: int) -> None:
        self._compactor = BackgroundJob("thinghistory compactor", self._compact)
        self._due_since: int | None = None  # since when there has been enough to compress
        self._purging = False  # whether compressed parts may hold deleted series
        limit = settings["history_limit"] or DEFAULT_LIMIT
        super().__init__(clock, State(), Journal(), settings["node"], limit, sync_interval)

    def _applied(self, op: ops.LoggedOp) -> None:
        super()._applied(op)
        if isinstance(op, ops.Records | ops.Extend):
            self._state.apply(ops.Evict(self.history_limit))
            if not _compressible(self._state.history):
                self._due_since = None
            elif self._due_since is None:
                self._due_since = op.now
            if self._due_since is not None and op.now - self._due_since >= _GRACE:
                self._compactor.poke()
        elif isinstance(op, ops.DeleteThing) and self._state.history.stored:
            self._purging = True
            self._compactor.poke()

    def _shut_down(self) -> None:
        self._compactor.stop()

    def _compact(self) -> float | None:
        with self._lock:
            live = self._state.catalog.series.live.copy()
            if not (old := self._next_to_purge(live) or _compressible(self._state.history)):
                return None
        new = _compressed(live_blocks(old, live))
        with self._lock:
            self._state.apply(ops.Compact(old, new))
        del old
        release_memory()
        return 0

    def _next_to_purge(self, live: Array) -> list[Part]:
        stale = (part for part in self._state.history.stored if not live[part.index.low].all())
        first = list(islice(stale, 1)) if self._purging else []
        self._purging = bool(first)
        return first


def _compressed(blocks: list[Block]) -> list[Part]:
    return [CompressedPart(lot) for lot in in_lots(blocks, ceil(sum(b.nbytes for b in blocks) / (4 * _PART)))]


def _compressible(history: SampleHistory) -> list[Part]:
    """Returns the oldest plain parts, once there are enough of them."""
    plain, taken = sum(part.nbytes for part in history.recent), 0
    for count, part in enumerate(history.recent, 1):
        if (taken := taken + part.nbytes) >= _PART:
            return list(history.recent[:count]) if plain >= KEPT_PLAIN + _PART else []
    return []
