"""Sets of time spans per thing, in bounded memory."""

import attrs
import numpy as np

from thinghistory.core.columnar.table import (
    Array,
    Table,
    arrange,
    changes,
    distinct,
    edges_of,
    integers,
    running_max,
)
from thinghistory.core.time.instants import EARLIEST, LATEST

_SLOTS = 8


def no_spans() -> Table:
    return integers("thing", "start", "end")


def _blank(count: int) -> Table:
    return Table(start=np.full((count, _SLOTS), LATEST), end=np.full((count, _SLOTS), EARLIEST))


@attrs.define(eq=False)
class Spans:
    """Up to eight spans for each thing. Past that its smallest gaps are closed, so a span that was added is
    always covered, and a wide gap, as up to a wrong timestamp, stays open."""

    slots: Table = attrs.Factory(lambda: _blank(1))

    def copy(self) -> Spans:
        return Spans(self.slots.copy())

    def overlap(self, thing: Array, start: Array, end: Array) -> Array:
        slots = self.slots[np.minimum(thing, len(self.slots) - 1)]
        hits = (slots.start < end[:, None]) & (slots.end > start[:, None])
        return np.asarray(hits.any(axis=1) & (thing < len(self.slots)))

    def of(self, things: Array) -> Table:
        things = things[things < len(self.slots)]
        slots = self.slots[things]
        spans = Table(thing=np.repeat(things, _SLOTS), start=slots.start.ravel(), end=slots.end.ravel())
        return spans[spans.start < spans.end]

    def remove(self, things: Array) -> None:
        things = things[things < len(self.slots)]
        self.slots.put(things, _blank(len(things)))

    def add(self, new: Table) -> None:
        if not len(new):
            return
        things = distinct(new.thing)
        self.slots = self.slots.grown(int(things[-1]) + 1, _blank)
        spans = unite(Table.concat([self.of(things), new.only("thing", "start", "end")]), _SLOTS)
        self.remove(things)
        slot = _rank_within(spans.thing)
        self.slots.start[spans.thing, slot], self.slots.end[spans.thing, slot] = spans.start, spans.end


def _rank_within(group: Array) -> Array:
    return np.arange(len(group)) - np.searchsorted(group, group)


def unite(spans: Table, most: int) -> Table:
    """Covers each thing's spans with `most` spans at most, keeping the widest gaps."""
    spans = spans.sorted("thing", "start")
    first = changes(spans.thing)
    reach = (
        spans.end
        if ((spans.end >= np.roll(spans.end, 1)) | first).all()
        else running_max(spans.thing, spans.end)
    )
    gaps = np.where(first, np.inf, spans.start.astype(float) - np.roll(reach, 1))
    cuts = np.flatnonzero(first | (spans.start > np.roll(reach, 1)))
    cuts = cuts[arrange(spans.thing[cuts], -gaps[cuts])]
    marks = np.zeros(len(spans), bool)
    marks[cuts[_rank_within(spans.thing[cuts]) < most]] = True
    edges = edges_of(marks)
    return Table(thing=spans.thing[edges[:-1]], start=spans.start[edges[:-1]], end=reach[edges[1:] - 1])
