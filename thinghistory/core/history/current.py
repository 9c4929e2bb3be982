"""Each property's current value."""

from collections.abc import Sequence

import attrs
import numpy as np

from thinghistory.core.columnar.table import Array, Table, changes, edges_of, endings, is_nones, sizes_of
from thinghistory.core.columnar.values import ABSENT, PACKED, no_samples
from thinghistory.core.history.block import Block


def _blank(count: int) -> Table:
    blank = no_samples(count)
    return blank.plus(top=blank.time.copy())


def latest(samples: Table) -> Table:
    """Each series' sample with the latest time; on a tie, the later arrival."""
    samples = samples.sorted("series", "time", "order")
    return samples[endings(samples.series)]


def _contenders(block: Block, future: bool) -> list[Block]:
    """Each run's latest row; beside stamps in the future, also the rows that arrived after it."""
    lasts = block.last_rows()
    return block.where(block.order >= block.per_row(lasts.order)) if future else [lasts]


@attrs.define(eq=False)
class Current:
    """A sample for each series, and `top`, the latest time that the series has ever had."""

    samples: Table = attrs.Factory(lambda: _blank(0))

    def of(self, series: Array) -> Table:
        samples = self.samples[series[series < len(self.samples)]]
        return samples[samples.kind != ABSENT]

    def covering(self, count: int) -> Table:
        self.samples = self.samples.grown(count, _blank)
        return self.samples

    def put(self, samples: Table) -> None:
        self.covering(int(samples.series.max(initial=-1)) + 1).put(samples.series, samples)

    def forget(self, series: Array) -> None:
        series = series[series < len(self.samples)]
        self.samples.put(series, _blank(len(series)))

    def absorb(self, blocks: Sequence[Block], wall: int) -> None:
        """An arrival replaces the current value, unless that is stamped later, but not in the future."""
        future = any(block.time[block.edges[1:] - 1].max() > wall for block in blocks)
        contenders = [each for block in blocks for each in _contenders(block, future)]
        series = np.concatenate([block.series.ravel("K") for block in contenders])
        held = self.covering(int(series.max()) + 1)
        if future or np.bincount(series - series.min()).max() > 1:
            arrivals = Table.concat([each.samples(by_arrival=True) for each in contenders])
            np.maximum.at(held.top, arrivals.series, arrivals.time)
            winners = latest(self._since_last_future(arrivals, wall) if future else arrivals)
            packed = None if is_nones(winners.packed) else winners.packed
            self._offer(winners.series, winners.time, winners.kind, winners.bits, packed, wall)
            return
        for block in contenders:  # a row for each run, and each series once
            packed = None if block.packed is None else block.packed.T
            self._offer(block.series.T, block.time[:, None], block.kinds.T, block.bits.T, packed, wall)

    def _offer(
        self, series: Array, time: Array, kind: Array, bits: Array, packed: Array | None, wall: int
    ) -> None:
        """One sample for each series, in arrays that broadcast to one shape."""
        held = self.samples
        before = held.time[series]
        wins = ((time >= before) | (before > wall)) & (kind != ABSENT)
        columns = {"series": series, "time": time, "kind": kind, "bits": bits}
        if packed is not None or (held.kind[series] == PACKED).any():
            columns["packed"] = np.empty(1, object) if packed is None else packed
        if not wins.all():
            columns = {name: np.broadcast_to(column, wins.shape)[wins] for name, column in columns.items()}
        winners = Table(**columns)
        held.only(*columns).put(winners.series, winners)
        held.top[winners.series] = np.maximum(held.top[winners.series], winners.time)

    def _since_last_future(self, arrivals: Table, wall: int) -> Table:
        """A stamp in the future replaces anything, and anything replaces it: what came before is void."""
        arrivals = arrivals.sorted("series", "order")
        edges = edges_of(changes(arrivals.series))
        rows, future = np.arange(len(arrivals)), arrivals.time > wall
        void = np.minimum(np.maximum.reduceat(np.where(future, rows, -1), edges[:-1]), edges[1:] - 2)
        self.samples.time[arrivals.series[future]] = np.iinfo(np.int64).min
        return arrivals[rows > np.repeat(void, sizes_of(edges))]
