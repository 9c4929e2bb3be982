"""The available history: the raw samples, in parts that follow one another by arrival.

A `SampleHistory` is immutable, so a reader keeps the one that it was given and needs no lock.
"""

from collections.abc import Sequence
from itertools import pairwise

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, arrange, distinct
from thinghistory.core.history.block import Block, Extents, join
from thinghistory.core.history.losses import Losses
from thinghistory.core.history.parts import (
    SLICE_SAMPLES,
    MemoryPart,
    Part,
    live_blocks,
    mergeable,
    split_by_arrival,
)
from thinghistory.core.time.spans import Spans, SpanSet

_FAN_IN = 8


@attrs.frozen(eq=False)
class SampleHistory:
    stored: tuple[Part, ...] = ()  # compressed, or frozen while a checkpoint writes them
    recent: tuple[Part, ...] = ()
    losses: Losses = attrs.Factory(Losses)

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.stored + self.recent

    def during(self, start: int, end: int) -> list[Part]:
        """Returns the parts that may have samples in `[start, end)`."""
        parts = (part for part in self.parts if part.start < end and part.end > start)
        return [part for part in parts if not any(low <= start and end <= high for low, high in part.gaps)]

    def plus(self, blocks: Sequence[Block], largest_merge: int) -> SampleHistory:
        recent = (*self.recent, MemoryPart(blocks))
        if count := mergeable(recent, largest_merge, _FAN_IN):
            merged = MemoryPart(join(block for part in recent[-count:] for block in part.blocks()))
            recent = (*recent[:-count], merged)
        return SampleHistory(self.stored, recent, self.losses)

    def within(self, limit: int) -> SampleHistory:
        """Evicts the earliest arrivals of a history in memory, down to `limit` bytes.

        It evicts a further sixteenth of the limit, so that the next write need not evict.
        """
        history, excess = self, sum(part.nbytes for part in self.parts) - limit
        while excess > 0:
            oldest, share = history.parts[0], (excess + limit / 16) / history.parts[0].nbytes
            whole = share >= 1 or history.stored
            gone, kept = (oldest.blocks(), []) if whole else split_by_arrival(oldest.blocks(), [share])
            left = (MemoryPart(kept),) if kept else ()
            recent = history.recent if history.stored else left + history.recent[1:]
            history = SampleHistory(history.stored[1:], recent, history.losses.evicting(gone))
            excess -= oldest.nbytes - sum(part.nbytes for part in left)
        return history

    def compacted(self, old: Sequence[Part], new: Sequence[Part], losses: Losses) -> SampleHistory:
        """Stores `new` in place of the successive parts `old`, unless those have been evicted or merged."""
        parts = self.parts
        first = parts.index(old[0]) if old and old[0] in parts else 0
        stop = first + len(old)
        if first > len(self.stored) or parts[first:stop] != tuple(old):
            return self
        stored = (*parts[:first], *new, *self.stored[stop:])
        return SampleHistory(stored, parts[max(stop, len(self.stored)) :], self.losses.plus(losses))

    def only(self, live: Array) -> SampleHistory:
        """Frees the recent samples of the series that are not `live`. Compaction frees the stored ones."""
        recent: list[Part] = []
        for part in self.recent:
            if all(live[block.series].all() for block in part.blocks()):
                recent.append(part)
            elif blocks := live_blocks([part], live):
                recent.append(MemoryPart(blocks))
        last = self.losses.last_evicted
        return SampleHistory(
            self.stored, tuple(recent), attrs.evolve(self.losses, last_evicted=last[live[last.series]])
        )

    def may_lack(self, spans: Spans, series: Array | None = None) -> Array:
        """Marks the spans that may have lost samples to eviction or damage.

        With `series`, only that series' evictions after the span's start count. Damage shows once read.
        """
        lacking = self.losses.evicted.overlap(spans)
        if series is not None:
            lacking &= self.losses.last_evicted_time(series) > spans.start
        lacking |= self.losses.damaged.overlap(spans)
        for part in self.stored:
            for hole in part.holes:
                lacking |= SpanSet().plus(hole).overlap(spans)
            if part.unreadable:
                lacking |= (spans.start < part.end) & (spans.end > part.start)
        return lacking

    def extents(self, series: Array, start: int, end: int) -> Extents:
        return Extents.concat([part.extents(series, start, end) for part in self.during(start, end)])

    def slices(self, series: Array, start: int, end: int) -> list[tuple[int, int]]:
        """Cuts `[start, end)` into ranges that each hold a bounded number of samples of those series."""
        extents = self.extents(series, start, end)
        if not len(extents):
            return []
        extents = extents[arrange(extents.start)]
        start = max(start, int(extents.start[0]))
        crossings = np.flatnonzero(np.diff(np.cumsum(extents.samples) // SLICE_SAMPLES)) + 1
        cuts = [start, *distinct(extents.start[crossings][extents.start[crossings] > start]).tolist(), end]
        return list(pairwise(cuts))
