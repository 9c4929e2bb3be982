"""What a feed keeps of each series, so that its samples can be taken in order of time."""

from collections.abc import Sequence

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.aggregates.readings import Readings
from thinghistory.core.columnar.arrays import Array, distinct
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle, Table
from thinghistory.core.history.view import HistoryView, LateArrivals
from thinghistory.core.time.instants import LATEST
from thinghistory.core.time.spans import Spans
from thinghistory.core.windows import late
from thinghistory.core.windows.held import can_hold, spans_after
from thinghistory.core.windows.past import final_carry
from thinghistory.core.windows.recipe import Recipe
from thinghistory.core.windows.reducer import reduce_in_order, reduce_samples
from thinghistory.core.windows.timers import Timers


@attrs.define(eq=False)
class Taken:
    """What new samples bring: their cells, cells that amend others, and the windows they hold through."""

    cells: list[Cells] = attrs.Factory(list)
    amendments: list[Cells] = attrs.Factory(list)
    held: list[Spans] = attrs.Factory(list)
    emptied: list[Spans] = attrs.Factory(list)  # the windows in which an earlier value no longer holds

    def add_spans(self, samples: Samples, spans: Spans) -> None:
        holds = can_hold(samples)
        self.held.append(spans[holds])
        self.emptied.append(spans[~holds])


@attrs.define(eq=False, slots=False)
class Carries(Table):
    series: Array
    last: Samples
    # The latest sample in the closed windows, or a later one. If it is absent but has a time, it is unknown.
    closed: Samples
    states: Bundle  # each stateful aggregate's carry

    @staticmethod
    def empty(recipe: Recipe) -> Carries:
        return attrs.evolve(Carries.blank(), states=Bundle(*(each.carry.blank() for each in recipe.stateful)))

    @staticmethod
    def from_history(view: HistoryView, recipe: Recipe, series: Array) -> Carries:
        """Returns the carries of those series after all their samples, row for row."""
        last, found = Samples.blank(len(series)), view.before(series, LATEST).latest()
        last.put(np.searchsorted(series, found.series), found)
        states = (final_carry(view, each, recipe, series) for each in recipe.stateful)
        return Carries(series, last, last, Bundle(*states))

    def take(self, samples: Samples, timers: Timers, recipe: Recipe, view: HistoryView) -> Taken:
        """Moves a table that is indexed by series past new, sorted samples, which `view` already holds."""
        taken, is_late = Taken(), samples.time < self.last.time[samples.series]
        latest = self.last.time.copy() if is_late.any() else None
        if len(timely := samples[~is_late]):
            readings = Readings(timely, self.last)
            cells, amendments = reduce_in_order(readings, self.states, recipe)
            self.last.put(readings.series, timely[readings.edges[1:] - 1])
            taken.cells.append(cells)
            taken.amendments.append(amendments)
            if recipe.holds:
                taken.add_spans(cells, spans_after(cells, recipe, view.catalog.series.thing))
        if latest is not None:
            arrivals = LateArrivals(samples[is_late], int(samples.order.min()), latest)
            self._take_late(arrivals, taken, timers, recipe, view)
        return taken

    def _take_late(
        self, arrivals: LateArrivals, taken: Taken, timers: Timers, recipe: Recipe, view: HistoryView
    ) -> None:
        samples, moved = arrivals.samples, []
        taken.cells += [reduce_samples(samples, recipe), late.uncorrectable(samples, timers, recipe, view)]
        for each in recipe.stateful:
            carry = self.states.get(each.carry)
            moved.append(series := distinct(samples.series[each.matters(carry, samples)]))
            if len(series):
                carry.put(series, final_carry(view, each, recipe, series))
        for cells, change in late.corrections(arrivals, moved, recipe, view):
            taken.amendments.append(change)
            if recipe.holds:
                new = (cells.order >= arrivals.first_order) & (cells.time < arrivals.latest[cells.series])
                taken.add_spans(cells[new], spans_after(cells, recipe, view.catalog.series.thing)[new])

    def close(self, tables: Sequence[Cells]) -> None:
        """Notes the samples of windows that have closed."""
        new = Samples.concat([cells[cells.count > 0] for cells in tables]).latest()
        old = self.closed[new.series]
        later = (new.time > old.time) | (new.time == old.time) & (new.order >= old.order)
        self.closed.put(new.series[later], new[later])
