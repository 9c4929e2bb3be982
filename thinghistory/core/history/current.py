"""Each property's current value."""

from collections.abc import Sequence
from typing import Annotated

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, arrange, changes, edges_of, sizes_of
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import is_nones
from thinghistory.core.columnar.values import ABSENT, PACKED
from thinghistory.core.history.block import Block


@attrs.define(eq=False, slots=False)
class CurrentSamples(Samples):
    top: Annotated[Array, -(2**63)]  # the latest time that the series has ever had


def _contenders(block: Block, future: bool) -> list[Block]:
    """Returns the rows that may become current: each run's latest.

    If the block has `future` stamps, the rows that arrived after the latest may become current too.
    """
    lasts = block.last_rows()
    return block.where(block.order >= block.per_row(lasts.order)) if future else [lasts]


@attrs.define(eq=False)
class Current:
    """The current sample of each series, indexed by its id."""

    samples: CurrentSamples = attrs.Factory(CurrentSamples.blank)

    def of(self, series: Array) -> CurrentSamples:
        samples = self.samples[series[series < len(self.samples)]]
        return samples[samples.kind != ABSENT]

    def covering(self, count: int) -> CurrentSamples:
        self.samples = self.samples.grown(count)
        return self.samples

    def put(self, samples: CurrentSamples) -> None:
        self.covering(int(samples.series.max(initial=-1)) + 1).put(samples.series, samples)

    def forget(self, series: Array) -> None:
        series = series[series < len(self.samples)]
        self.samples.put(series, CurrentSamples.blank(len(series)))

    def absorb(self, blocks: Sequence[Block], wall: int) -> None:
        """Makes each arrival current, unless the current value's stamp is later and not in the future."""
        future = any(block.time[block.edges[1:] - 1].max() > wall for block in blocks)
        contenders = [each for block in blocks for each in _contenders(block, future)]
        series = np.concatenate([block.series.ravel("K") for block in contenders])
        held = self.covering(int(series.max()) + 1)
        if future or np.bincount(series - series.min()).max() > 1:
            arrivals = Samples.concat([each.samples(by_arrival=True) for each in contenders])
            np.maximum.at(held.top, arrivals.series, arrivals.time)
            winners = (self._since_last_future(arrivals, wall) if future else arrivals).latest()
            packed = None if is_nones(winners.packed) else winners.packed
            self._offer(winners.series, winners.time, winners.kind, winners.bits, packed, wall)
            return
        for block in contenders:  # a row for each run, and each series once
            packed = None if block.packed is None else block.packed.T
            self._offer(block.series.T, block.time[:, None], block.kinds.T, block.bits.T, packed, wall)

    def _offer(
        self, series: Array, time: Array, kind: Array, bits: Array, packed: Array | None, wall: int
    ) -> None:
        """Stores the samples that win. The arrays broadcast to one shape, and have each series once."""
        held = self.samples
        before = held.time[series]
        wins = ((time >= before) | (before > wall)) & (kind != ABSENT)
        everywhere = wins.all()

        def winning(column: Array) -> Array:
            return column if everywhere else np.asarray(np.broadcast_to(column, wins.shape)[wins])

        series, time = winning(series), winning(time)
        if packed is not None or (held.kind[series] == PACKED).any():
            held.packed[series] = None if packed is None else winning(packed)
        held.series[series], held.time[series] = series, time
        held.top[series] = np.maximum(held.top[series], time)
        held.kind[series], held.bits[series] = winning(kind), winning(bits)

    def _since_last_future(self, arrivals: Samples, wall: int) -> Samples:
        """Drops the arrivals up to each series' last one that is stamped in the future.

        Such a value replaces any other, and is replaced by any other, so the earlier ones do not matter.
        """
        arrivals = arrivals[arrange(arrivals.series, arrivals.order)]
        edges = edges_of(changes(arrivals.series))
        rows, future = np.arange(len(arrivals)), arrivals.time > wall
        void = np.minimum(np.maximum.reduceat(np.where(future, rows, -1), edges[:-1]), edges[1:] - 2)
        self.samples.time[arrivals.series[future]] = np.iinfo(np.int64).min
        return arrivals[rows > np.repeat(void, sizes_of(edges))]
