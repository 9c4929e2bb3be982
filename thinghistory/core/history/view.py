"""Reading samples from the available history: in a range, and the nearest ones outside it."""

from collections.abc import Iterator

import attrs
import numpy as np

from thinghistory.core.aggregates.increase import METER_STATE, doubt, flows_of, no_carry, settles
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar import values
from thinghistory.core.columnar.table import Array, Table, arrange, changes, distinct, endings, find
from thinghistory.core.history.block import Block, samples_of
from thinghistory.core.history.history import History, Part
from thinghistory.core.time.instants import EARLIEST, LATEST, SECOND
from thinghistory.core.windows.recipe import Recipe


@attrs.frozen(eq=False)
class Stragglers:
    """The samples from `first_order` on that are earlier than their series' horizon."""

    first_order: int
    horizons: Array


@attrs.frozen(eq=False)
class Source:
    """A history as one reader may see it."""

    history: History
    catalog: Catalog
    floors: Array | None = None  # by thing: the first order that counts
    hidden: Stragglers | None = None
    meters: Table | None = None  # a feed's carry: it saves the search back through a meter that stands still

    def blocks(self, series: Array, start: int, end: int) -> list[Block]:
        parts = self.history.during(start, end)
        return [seen for part in parts for seen in self.blocks_in(part, series, start, end)]

    def blocks_in(self, part: Part, series: Array, start: int = EARLIEST, end: int = LATEST) -> list[Block]:
        blocks = part.read(series, start, end)
        if self.floors is None:
            return blocks
        return [seen for b in blocks for seen in b.where(b.order >= b.per_row(self.floors[b.things]))]

    def samples(self, series: Array, start: int, end: int, *, by_arrival: bool = False) -> Table:
        samples = samples_of(self.blocks(series, start, end), by_arrival=by_arrival)
        if self.hidden is None:
            return samples
        timely = samples.time >= self.hidden.horizons[samples.series]
        return samples[(samples.order < self.hidden.first_order) | timely]

    def before(self, series: Array, time: int, recipe: Recipe | None = None) -> Table:
        """The samples from which each series' state at `time` follows, sorted: the last one before it, and
        for a recipe with a meter enough to settle that. An evicted one can be among them."""
        relics = self.history.relics
        relics = relics[(find(series, relics.series) >= 0) & (relics.time < time)]
        if self.floors is not None:
            relics = relics[relics.order >= self.floors[self.catalog.series.thing[relics.series]]]
        found = self._search(series, time, recipe, backward=True)
        return Table.concat([relics, found]).sorted("series", "time", "order")

    def carry(self, series: Array, time: int, recipe: Recipe) -> Table:
        carry = no_carry(int(series.max(initial=0)) + 1)
        # A resetting meter's last reading settles it, so its carry does not follow late readings before that.
        meters = (
            self.meters if self.meters is not None and recipe.parameters.meter == "total" else no_carry(0)
        )
        still = series[series < len(meters)]
        still = still[(meters.changed[still] < time) & ~np.isnan(meters.reading[still])]
        for own, how in (np.setdiff1d(series, still), recipe), (still, None):
            if len(own) and len(samples := self.before(own, time, how)):
                flows_of(samples, carry, recipe)
        since = np.full(len(still), time - 1)
        carry.only(*METER_STATE).put(still, meters[still].plus(basis=since, reading_time=since))
        return carry

    def final_carry(self, series: Array, recipe: Recipe) -> Table:
        """The carry of those series after all their samples, row for row."""
        carry = self.carry(series, LATEST, recipe)
        ranges = self.catalog.series.thing[series], carry.basis[series], np.full(len(series), LATEST)
        doubt(carry, series[self.history.may_lack(*ranges, series)])
        return carry[series]

    def influence(self, series: Array, time: int, recipe: Recipe) -> int:
        """The end of the time in which samples from before `time` can change later samples' shares."""
        found = self._search(series, time, recipe, backward=False)
        enough = found[_enough(found, recipe) | endings(found.series)]
        return int(enough.time[changes(enough.series)].max(initial=time - 1)) + 1

    def _search(self, series: Array, time: int, recipe: Recipe | None, *, backward: bool) -> Table:
        found = values.no_samples()
        for low, high in self._outward(time, backward):
            for start, end in self.history.slices(series, low, high)[:: -1 if backward else 1]:
                found = Table.concat([found, self.samples(series, start, end)])
                found = found.sorted("series", "time", "order")
                found = found[_telling(found, recipe)]
                series = np.setdiff1d(series, found.series[_enough(found, recipe)])
                if not len(series):
                    return found
        return found

    def _outward(self, time: int, backward: bool) -> Iterator[tuple[int, int]]:
        """Ever wider ranges, so that the usual search looks into one part only."""
        first = min((part.start for part in self.history.parts), default=time)
        last = max((part.end for part in self.history.parts), default=time)
        near, reach = min(time, last) if backward else max(time, first), 4 * SECOND
        while near > first if backward else near < last:
            far = max(near - reach, first) if backward else min(near + reach, last)
            yield min(near, far), max(near, far)
            near, reach = far, reach * 32

    def as_of(self, wanted: Table) -> Table:
        """For each row's series, its last sample before the row's time and order. Where there is none, or it
        may have been evicted, the sample is absent."""
        series, start, end = distinct(wanted.series), int(wanted.time.min()), int(wanted.time.max()) + 1
        best = values.no_samples(len(wanted))
        _offer(self.history.relics, wanted, best)
        _offer(self.before(series, start), wanted, best)
        for low, high in self.history.slices(series, start, end):
            _offer(self.samples(series, low, high), wanted, best)
        things = self.catalog.series.thing[wanted.series]
        best.kind[self.history.may_lack(things, best.time, wanted.time, wanted.series)] = values.ABSENT
        return best


def _offer(samples: Table, wanted: Table, best: Table) -> None:
    both = Table.concat([table.only("series", "time", "order") for table in (wanted, samples)])
    rows = np.arange(len(both))[arrange(both.series, both.time, both.order)]
    asks = rows < len(wanted)
    last_sample = np.maximum.accumulate(np.where(asks, -1, np.arange(len(rows))))[asks]
    rows, found = rows[asks][last_sample >= 0], samples[rows[last_sample[last_sample >= 0]] - len(wanted)]
    held = best.only("time", "order")[rows]
    later = (found.time > held.time) | (found.time == held.time) & (found.order > held.order)
    better = later & (found.series == wanted.series[rows])
    best.put(rows[better], found[better])


def _readings(samples: Table) -> tuple[Array, Array, Array]:
    """The rows that are numbers, each number, and the one before it in its series."""
    numbers = values.numbers(samples.kind, samples.bits)
    rows = np.flatnonzero(~np.isnan(numbers))
    return rows, numbers[rows], np.where(changes(samples.series[rows]), np.nan, np.roll(numbers[rows], 1))


def _telling(samples: Table, recipe: Recipe | None) -> Array:
    """Each series' outermost samples; for a meter, also each change of its reading."""
    firsts = changes(samples.series)
    keep = firsts | np.roll(firsts, -1)
    if recipe and "increase" in recipe.aggregates:
        rows, number, previous = _readings(samples)
        keep[rows[number != previous]] = True
    return keep


def _enough(samples: Table, recipe: Recipe | None) -> Array:
    if not (recipe and "increase" in recipe.aggregates):
        return np.ones(len(samples), bool)
    rows, number, previous = _readings(samples)
    enough = np.zeros(len(samples), bool)
    enough[rows] = settles(previous, number, recipe)
    return enough
