"""Reads samples from the history: those in a range, and the nearest ones outside it."""

from collections.abc import Callable, Iterator
from itertools import chain

import attrs
import numpy as np

from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, arrange, changes, distinct, endings, find
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.history.block import Block, samples_of
from thinghistory.core.history.history import SampleHistory
from thinghistory.core.history.losses import Losses
from thinghistory.core.history.parts import Part
from thinghistory.core.history.present import Present
from thinghistory.core.time.instants import EARLIEST, LATEST, SECOND
from thinghistory.core.time.spans import Spans

# Judges samples that a search has found, sorted by series. It marks those to keep beside each series' first
# and last, and those that end the search for their series.
type Judge = Callable[[Samples], tuple[Array, Array]]


def any_sample(samples: Samples) -> tuple[Array, Array]:
    """The judge of a search that ends at the first sample of each series."""
    return np.zeros(len(samples), bool), np.ones(len(samples), bool)


@attrs.frozen(eq=False)
class LateArrivals:
    """The `samples` that arrived from `first_order` on with a time before their series' `latest` one."""

    samples: Samples
    first_order: int
    latest: Array


@attrs.frozen(eq=False)
class HistoryView:
    """The history as one reader sees it."""

    history: SampleHistory
    catalog: Catalog
    present: Present
    min_orders: Array | None = None  # by thing: earlier arrivals are left out
    hidden: LateArrivals | None = None  # left out of `samples`, to show what they have changed
    first_reach: int = 4 * SECOND  # of a search, which then widens

    def blocks(self, series: Array, start: int, end: int) -> list[Block]:
        parts = self.history.during(start, end)
        return [seen for part in parts for seen in self.blocks_in(part, series, start, end)]

    def blocks_in(self, part: Part, series: Array, start: int = EARLIEST, end: int = LATEST) -> list[Block]:
        blocks = part.read(series, start, end)
        if self.min_orders is None:
            return blocks
        return [seen for b in blocks for seen in b.where(b.order >= b.per_row(self.min_orders[b.things]))]

    def samples(self, series: Array, start: int, end: int, *, by_arrival: bool = False) -> Samples:
        samples = samples_of(self.blocks(series, start, end), by_arrival=by_arrival)
        if self.hidden is None:
            return samples
        timely = samples.time >= self.hidden.latest[samples.series]
        return samples[(samples.order < self.hidden.first_order) | timely]

    def only_damage(self) -> HistoryView:
        """Returns a view with no samples that lacks just what damage took. Open windows outlive eviction."""
        return attrs.evolve(self, history=SampleHistory(losses=Losses(damaged=self.history.losses.damaged)))

    def may_lack(self, series: Array, start: Array, end: Array) -> Array:
        """Marks the series that may have lost samples after `start` and before `end`."""
        return self.history.may_lack(Spans(self.catalog.series.thing[series], start, end), series)

    def before(self, series: Array, time: int, judge: Judge = any_sample) -> Samples:
        """Returns each series' last samples before `time`, sorted. One may be its last evicted one."""
        found = self.last_evicted(series, time), self.search(series, time, judge, backward=True)
        return Samples.concat(found).by_series()

    def last_evicted(self, series: Array, end: int) -> Samples:
        """Returns those series' last evicted samples, where they are from before `end`."""
        evicted = self.history.losses.last_evicted
        evicted = evicted[(find(series, evicted.series) >= 0) & (evicted.time < end)]
        if self.min_orders is not None:
            evicted = evicted[evicted.order >= self.min_orders[self.catalog.series.thing[evicted.series]]]
        return evicted

    def search(self, series: Array, time: int, judge: Judge, *, backward: bool) -> Samples:
        """Reads away from `time` until `judge` has enough of each series, and returns the kept samples."""
        found = Samples.blank()
        for low, high in self._outward(time, backward):
            for start, end in self.history.slices(series, low, high)[:: -1 if backward else 1]:
                found = Samples.concat([found, self.samples(series, start, end)]).by_series()
                keep, enough = judge(found)
                series = np.setdiff1d(series, found.series[enough])
                found = found[keep | changes(found.series) | endings(found.series)]
                if not len(series):
                    return found
        return found

    def _outward(self, time: int, backward: bool) -> Iterator[tuple[int, int]]:
        """Yields ever wider ranges, so that the usual search opens one part only."""
        first = min((part.start for part in self.history.parts), default=time)
        last = max((part.end for part in self.history.parts), default=time)
        near, reach = min(time, last) if backward else max(time, first), self.first_reach
        while near > first if backward else near < last:
            far = max(near - reach, first) if backward else min(near + reach, last)
            yield min(near, far), max(near, far)
            near, reach = far, reach * 32

    def as_of(self, series: Array, time: Array, order: Array) -> Samples:
        """Returns, row for row, the series' last sample before that time and order.

        The sample is absent if there is none, or if a later one may have been lost.
        """
        asked, start, end = distinct(series), int(time.min()), int(time.max()) + 1
        best = Samples.blank(len(series))
        within = (self.samples(asked, low, high) for low, high in self.history.slices(asked, start, end))
        for samples in chain([self.last_evicted(asked, end), self.before(asked, start)], within):
            improve(best, samples, series, time, order)
        best.kind[self.may_lack(series, best.time, time)] = values.ABSENT
        return best


def improve(best: Samples, samples: Samples, series: Array, time: Array, order: Array) -> None:
    """Replaces the rows of `best` for which `samples` has a later answer to `as_of`."""
    keys = map(np.concatenate, [(series, samples.series), (time, samples.time), (order, samples.order)])
    rows = np.arange(len(best) + len(samples))[arrange(*keys)]
    asks = rows < len(best)
    last_sample = np.maximum.accumulate(np.where(asks, -1, np.arange(len(rows))))[asks]
    rows, found = rows[asks][last_sample >= 0], samples[rows[last_sample[last_sample >= 0]] - len(best)]
    later = (found.time > best.time[rows]) | (found.time == best.time[rows]) & (
        found.order > best.order[rows]
    )
    better = later & (found.series == series[rows])
    best.put(rows[better], found[better])
