"""Schedules the windows that have no timer, since no value came in them, but that a value holds through.

They are kept as spans, so a long silence takes no more room than a short one. Like timers they go by each
thing's own clock, which runs on from its newest value, but never ahead of the time of day.
"""

from typing import Annotated

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array, distinct, find
from thinghistory.core.columnar.table import Table
from thinghistory.core.history.present import Present
from thinghistory.core.time.instants import EARLIEST, LATEST, LIMIT
from thinghistory.core.time.spans import Spans
from thinghistory.core.windows.recipe import Recipe


@attrs.define(eq=False, slots=False)
class ThingClocks(Table):
    thing: Array
    offset: Annotated[Array, -LIMIT]  # the thing's time less the monotonic time
    deadline: Annotated[Array, LATEST]  # for its windows that are over
    shown: Annotated[Array, EARLIEST]  # how far its unfinished window was delivered, if no value came since


@attrs.frozen(eq=False)
class OwedState:
    over: Spans = attrs.Factory(Spans.blank)
    coming: Spans = attrs.Factory(Spans.blank)
    clocks: ThingClocks = attrs.Factory(ThingClocks.blank)

    @staticmethod
    def on_time(spans: Spans, offset: int) -> OwedState:
        """Returns the state that owes these merged spans, by one clock for all their things."""
        things = distinct(spans.thing)
        clocks = attrs.evolve(
            ThingClocks.blank(len(things)), thing=things, offset=np.full(len(things), offset)
        )
        return OwedState(Spans.blank(), spans, clocks)


class Owed:
    """Windows that are *over* are due at their thing's deadline; *coming* ones, a cooldown after they end."""

    def __init__(self, recipe: Recipe) -> None:
        self._grid, self._cooldown = recipe.grid, recipe.cooldown
        self._over = self._coming = Spans.blank()
        self._clocks = ThingClocks.blank()  # by thing

    def __bool__(self) -> bool:
        return bool(len(self._over) or len(self._coming))

    def deadline(self) -> int:
        if not self:
            return LATEST
        ends = self._grid.end_of(self._coming.start) - self._clocks.offset[self._coming.thing]
        over = int(self._clocks.deadline[self._over.thing].min(initial=LATEST))
        return min(over, int(ends.min(initial=LATEST)) + self._cooldown)

    def _clock(self, things: Array, present: Present) -> Array:
        return np.asarray(self._clocks.offset[things] + present.now)

    def arrived(self, things: Array, times: Array, spans: Spans, timers: Spans, present: Present) -> None:
        """Adds the spans that new values hold through. Those windows before a value or the clock are over."""
        self._clocks = clocks = self._clocks.grown(int(things.max()) + 1)
        np.maximum.at(reported := np.full(len(clocks), EARLIEST), things, times)
        np.maximum.at(clocks.offset, things, np.minimum(times, present.wall) - present.now)
        clocks.shown[things] = EARLIEST
        coming = Spans.concat([self._coming, spans]).minus(timers)
        own = coming[reported[coming.thing] > EARLIEST]
        reached = np.maximum(
            present.believable(reported[own.thing], own.start), self._clock(own.thing, present)
        )
        over = _before(own, self._grid.start_of(reached))
        np.minimum.at(clocks.deadline, over.thing, present.now + self._cooldown)
        self._set(Spans.concat([self._over, over]).minus(timers), coming.minus(over) if len(over) else coming)

    def _set(self, over: Spans, coming: Spans) -> None:
        self._over, self._coming, deadlines = over, coming, self._clocks.deadline[over.thing]
        self._clocks.deadline[:] = LATEST
        self._clocks.deadline[over.thing] = deadlines

    def due(self, until: int, present: Present) -> Spans:
        """Returns the spans that are due at the monotonic time `until`; at `LATEST`, all that have begun."""
        own, grid = self._coming, self._grid
        clock = self._clock(own.thing, present)
        if until < LATEST:
            end = grid.start_of(clock - self._cooldown)
        else:
            newest = present.newest[own.thing]
            reached = np.minimum(present.believable(newest, own.start), newest)
            end = grid.start_of(np.maximum(np.minimum(clock, present.wall) - 1, reached))
            end = np.where(
                self._clocks.shown[own.thing] < np.maximum(newest, present.wall), grid.end_of(end), end
            )
        over = self._over[self._clocks.deadline[self._over.thing] <= until]
        return Spans.concat([over, _before(own, end)]).merged()

    def closed(self, windows: Spans, present: Present) -> None:
        """Takes the windows off. One that closed before its values could hold to its end is owed again."""
        early = windows[windows.end > present.horizon(windows.thing, windows.start)]
        self._clocks = clocks = self._clocks.grown(int(windows.thing.max(initial=0)) + 1)
        clocks.offset[early.thing] = present.wall - present.now
        clocks.shown[early.thing] = np.maximum(present.newest[early.thing], present.wall)
        coming = self._coming.minus(windows)
        if len(early):
            coming = Spans.concat([coming, early]).merged()
        self._set(self._over.minus(windows), coming)

    def resume(self, now: int, wall: int, skipped: int) -> None:
        """Moves the clocks on after reopening, by the time away that `now` lacks."""
        clocks = self._clocks
        clocks.offset = np.minimum(clocks.offset, max(wall - now - skipped, -LIMIT)) + skipped
        clocks.deadline[self._over.thing] = now + self._cooldown

    def forget(self, things: Array) -> None:
        things = np.sort(things[things < len(self._clocks)])
        self._clocks.put(things, ThingClocks.blank(len(things)))
        self._set(*(spans[find(things, spans.thing) < 0] for spans in (self._over, self._coming)))

    def save(self) -> OwedState:
        things = np.flatnonzero(self._clocks.offset > -LIMIT)
        return OwedState(self._over, self._coming, attrs.evolve(self._clocks[things], thing=things))

    def restore(self, saved: OwedState) -> None:
        if len(saved.clocks):
            self._clocks = self._clocks.grown(int(saved.clocks.thing.max()) + 1)
            self._clocks.put(saved.clocks.thing, saved.clocks)
            self._set(Spans.concat([self._over, saved.over]), Spans.concat([self._coming, saved.coming]))


def _before(spans: Spans, end: Array) -> Spans:
    return Spans(spans.thing, spans.start, np.minimum(spans.end, end))[spans.start < end]
