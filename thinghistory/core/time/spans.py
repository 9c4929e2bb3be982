"""Spans of time by thing: as a table, and as a set that takes bounded memory."""

from collections.abc import Iterator
from typing import Annotated, Self

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import (
    Array,
    arrange,
    changes,
    distinct,
    edges_of,
    endings,
    find_pairs,
    running_max,
)
from thinghistory.core.columnar.table import Table
from thinghistory.core.time.instants import EARLIEST, LATEST, SECOND

_SLOTS = 8


@attrs.define(eq=False, slots=False)
class Spans(Table):
    """A `[start, end)` of one thing in each row."""

    thing: Array
    start: Array
    end: Array

    @staticmethod
    def for_things(things: Array, start: int, end: int) -> Spans:
        return Spans(things, np.full(len(things), start), np.full(len(things), end))

    def sorted(self) -> Self:
        return self[arrange(self.thing, self.start)]

    def find(self, thing: Array, start: Array) -> Array:
        """Returns the row of each (thing, start), or -1. The table must be sorted."""
        return find_pairs((self.thing, self.start), (thing, start))

    def united(self, most: int) -> Spans:
        """Covers each thing's spans with `most` spans at most, by closing the narrowest gaps."""
        spans = Spans.of(self).sorted()
        first = changes(spans.thing)
        rising = ((spans.end >= np.roll(spans.end, 1)) | first).all()
        reach = spans.end if rising else running_max(spans.thing, spans.end)
        gaps = np.where(first, np.inf, spans.start.astype(float) - np.roll(reach, 1))
        cuts = np.flatnonzero(first | (spans.start > np.roll(reach, 1)))
        cuts = cuts[arrange(spans.thing[cuts], -gaps[cuts])]
        marks = np.zeros(len(spans), bool)
        marks[cuts[_rank_within(spans.thing[cuts]) < most]] = True
        edges = edges_of(marks)
        return Spans(spans.thing[edges[:-1]], spans.start[edges[:-1]], reach[edges[1:] - 1])

    def merged(self) -> Spans:
        """Returns exactly what these spans cover, sorted and in the fewest spans."""
        return self.minus(Spans.blank())

    def minus(self, other: Spans) -> Spans:
        """Returns exactly what these spans cover and the others do not, sorted and in the fewest spans."""
        if not len(own := self[self.start < self.end]):
            return Spans.blank()
        thing = np.concatenate([own.thing, own.thing, other.thing, other.thing])
        time = np.concatenate([own.start, own.end, other.start, other.end])
        index, sizes = np.lexsort((time, thing)), [len(own), len(own), len(other), len(other)]
        depth = np.cumsum(np.repeat([1, -1, -len(own), len(own)], sizes)[index])
        thing, time = thing[index], time[index]
        rows = np.flatnonzero(endings(thing, time))
        bounds = rows[np.diff(depth[rows] > 0, prepend=False)]
        return Spans(thing[bounds[::2]], time[bounds[::2]], time[bounds[1::2]])


def clusters(spans: Spans) -> Iterator[tuple[Array, int, int]]:
    """Covers the spans with a few ranges to read, and yields each one's things, start and end."""
    padding = 60 * SECOND
    ranges = Spans(spans.thing * 0, spans.start, np.minimum(spans.end, LATEST - padding) + padding).united(8)
    for start, end in zip(ranges.start.tolist(), ranges.end.tolist(), strict=True):
        inside = spans[(spans.start >= start) & (spans.start < end)]
        yield distinct(inside.thing), start, int(inside.end.max())


@attrs.define(eq=False, slots=False)
class SpanSlots(Table):
    """A row for each thing, with a column for each of its spans."""

    start: Annotated[Array, [LATEST] * _SLOTS]
    end: Annotated[Array, [EARLIEST] * _SLOTS]


@attrs.define(eq=False)
class SpanSet:
    """Holds up to eight spans for each thing, and beyond that closes the narrowest gaps.

    So a span that was added stays covered, and a wide gap, such as one up to a wrong timestamp, stays open.
    """

    slots: SpanSlots = attrs.Factory(lambda: SpanSlots.blank(1))

    def __bool__(self) -> bool:
        return bool((self.slots.start != LATEST).any())

    def overlap(self, spans: Spans) -> Array:
        """Marks the spans that overlap one of their thing's in this set."""
        slots = self.slots[np.minimum(spans.thing, len(self.slots) - 1)]
        hits = (slots.start < spans.end[:, None]) & (slots.end > spans.start[:, None])
        return np.asarray(hits.any(axis=1) & (spans.thing < len(self.slots)))

    def spans(self, things: Array | None = None) -> Spans:
        """Returns the spans of those things, or of all."""
        things = np.arange(len(self.slots)) if things is None else things[things < len(self.slots)]
        slots = self.slots[things]
        spans = Spans(np.repeat(things, _SLOTS), slots.start.ravel(), slots.end.ravel())
        return spans[spans.start < spans.end]

    def last_end(self, things: Array) -> Array:
        """Returns the end of each thing's last span, or `EARLIEST`."""
        return np.where(
            things < len(self.slots), self.slots.end.take(things, 0, mode="clip").max(1), EARLIEST
        )

    def remove(self, things: Array) -> None:
        things = things[things < len(self.slots)]
        self.slots.start[things], self.slots.end[things] = LATEST, EARLIEST

    def add(self, new: Spans) -> None:
        if not len(new):
            return
        things = distinct(new.thing)
        self.slots = self.slots.grown(int(things[-1]) + 1)
        spans = Spans.concat([self.spans(things), new]).united(_SLOTS)
        self.remove(things)
        slot = _rank_within(spans.thing)
        self.slots.start[spans.thing, slot], self.slots.end[spans.thing, slot] = spans.start, spans.end

    def plus(self, new: Spans) -> SpanSet:
        """Returns a copy with these spans added."""
        (copy := SpanSet(self.slots.copy())).add(new)
        return copy


def _rank_within(group: Array) -> Array:
    return np.arange(len(group)) - np.searchsorted(group, group)
