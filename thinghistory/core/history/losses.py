"""Tracks the samples that are missing from the history, so that windows which needed them are `partial`."""

from collections.abc import Sequence

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, find
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.history.block import Block, samples_of
from thinghistory.core.time.instants import EARLIEST
from thinghistory.core.time.spans import Spans, SpanSet


@attrs.frozen(eq=False)
class Losses:
    evicted: SpanSet = attrs.Factory(SpanSet)  # covers every sample that was evicted
    damaged: SpanSet = attrs.Factory(SpanSet)  # covers every sample that was in a damaged file
    last_evicted: Samples = attrs.Factory(Samples.blank)  # the latest of each series, sorted by series

    def evicting(self, blocks: Sequence[Block]) -> Losses:
        """Returns these losses, and those of evicting the blocks."""
        spans = Spans.concat([block.extents() for block in blocks])
        return self._adding(spans, Spans.blank(), samples_of(map(Block.last_rows, blocks)))

    def with_damage(self, spans: Spans) -> Losses:
        return attrs.evolve(self, damaged=self.damaged.plus(spans))

    def plus(self, other: Losses) -> Losses:
        if not (other.evicted or other.damaged):
            return self
        return self._adding(other.evicted.spans(), other.damaged.spans(), other.last_evicted)

    def _adding(self, evicted: Spans, damaged: Spans, samples: Samples) -> Losses:
        last = Samples.concat([self.last_evicted, samples]).latest()
        return Losses(self.evicted.plus(evicted), self.damaged.plus(damaged), last)

    def last_evicted_time(self, series: Array) -> Array:
        """Returns the time of each series' latest evicted sample, or `EARLIEST`."""
        return np.asarray(np.append(self.last_evicted.time, EARLIEST)[find(self.last_evicted.series, series)])
