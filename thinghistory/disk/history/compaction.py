"""Compaction: writes the frozen history to segments, merges small ones, and evicts down to the limit."""

from collections.abc import Sequence
from math import ceil

import attrs
import numpy as np

from thinghistory.core import ops
from thinghistory.core.catalog import SeriesTable
from thinghistory.core.history.block import Block
from thinghistory.core.history.losses import Losses
from thinghistory.core.history.parts import MemoryPart, Part, in_lots, live_blocks, mergeable
from thinghistory.core.time.spans import Spans
from thinghistory.disk.files.directory import Files
from thinghistory.disk.history.segments import Segment

_FAN_IN = 4


@attrs.define
class Compaction:
    _files: Files
    _series: SeriesTable  # the catalog's
    _losses: Losses = attrs.Factory(Losses)

    def run(self, parts: Sequence[Part], limit: int, *, purge: bool) -> ops.Compact:
        """Returns the operation that installs the result. `purge` frees deleted series in old segments."""
        segments = [part for part in parts if isinstance(part, Segment)]
        if purge:
            segments = [new for old in segments for new in self._purged(old)]
        fresh = [part for part in parts if isinstance(part, MemoryPart)]
        pieces = ceil(sum(part.nbytes for part in fresh) / min(max(limit // 4, 1 << 16), 1 << 25))
        segments += self._rewrite(fresh, pieces)
        if count := mergeable(segments, limit // 8, _FAN_IN):
            segments[-count:] = self._rewrite(segments[-count:])
        excess = sum(segment.nbytes for segment in segments) - limit
        while excess > 0:
            excess -= (oldest := segments.pop(0)).nbytes
            blocks = self._take([oldest])
            self._losses = self._losses.evicting(blocks)
        return ops.Compact(parts, segments, self._losses)

    def _purged(self, segment: Segment) -> list[Segment]:
        return [segment] if self._series.live[segment.index.low].all() else self._rewrite([segment])

    def _take(self, parts: Sequence[Part]) -> list[Block]:
        """Returns the live samples of parts that are being replaced, and records any damage in them."""
        blocks = live_blocks(parts, self._series.live)
        for part in parts:
            if part.unreadable:
                things = np.arange(self._series.thing.max() + 1)
                self._losses = self._losses.with_damage(Spans.for_things(things, part.start, part.end))
            for hole in part.holes:
                self._losses = self._losses.with_damage(hole)
        return blocks

    def _rewrite(self, parts: Sequence[Part], pieces: int = 1) -> list[Segment]:
        return [Segment.write(self._files, lot) for lot in in_lots(self._take(parts), pieces)]
