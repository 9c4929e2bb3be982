"""Carries each meter's last changes, so that new ones are judged with them and can amend them."""

from typing import Annotated, ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Totals
from thinghistory.core.aggregates.meter_rules import AHEAD, BEHIND, LONGEST, PADDING, SILENCE, Changes, rises
from thinghistory.core.aggregates.readings import previous
from thinghistory.core.columnar.arrays import Array, edges_from, sizes_of, spread
from thinghistory.core.columnar.table import Table
from thinghistory.core.time.instants import EARLIEST

KEPT = AHEAD + BEHIND  # changes: those that can still be amended, and all that they depend on

_AT_ONCE = 2000  # meters


@attrs.define(eq=False, slots=False)
class Amended(Table):
    """Earlier changes whose rise is now judged otherwise."""

    series: Array
    time: Array
    before: Annotated[Array, 0.0]
    now: Annotated[Array, 0.0]


@attrs.frozen(eq=False)
class Judged:
    rise: Array
    doubtful: Array  # marks a change that may return from a false reading before the known ones
    amended: Amended


@attrs.define(eq=False, slots=False)
class Meter(Totals):
    """Each matrix is a ring: change number n of a meter is in column n, modulo the width."""

    STORED_AS: ClassVar = {"number": "changes", "time": "change_times", "gap": "change_gaps"}
    STORED_AS |= {"via_zero": "changes_via_zero", "rise": "change_rises", "count": "change_count"}
    STORED_AS |= {"plain_from": "plain_from", "last_read": "reading_time", "at_zero": "passed"}
    STORED_AS |= {"known_from": "known_from"}

    number: Annotated[Array, [np.nan] * KEPT]
    time: Annotated[Array, [EARLIEST] * KEPT]
    gap: Annotated[Array, [np.float32(np.nan)] * KEPT]
    via_zero: Annotated[Array, [False] * KEPT]
    rise: Annotated[Array, [0.0] * AHEAD]  # as they were last judged
    count: Array  # of changes so far
    plain_from: Annotated[Array, LONGEST + 1]  # the count from which on no earlier change needs a verdict
    last_read: Annotated[Array, EARLIEST]
    at_zero: Annotated[Array, False]  # whether a zero has been passed over since the last change
    known_from: Annotated[Array, EARLIEST]  # samples before this may have been lost

    def latest(self, ring: Array, series: Array) -> Array:
        return np.asarray(ring[series, (self.count[series] - 1) % KEPT])

    def judge(self, new: Changes, edges: Array, series: Array, meter: str) -> Judged:
        """Judges and carries new changes. Those of each of `series` start at its place in `edges`.

        Every false reading brings a fall, so a meter that has only risen for a while needs no rules.
        """
        firsts, counts = edges[:-1], sizes_of(edges)
        rise = new.number - previous(new.number, firsts, self.latest(self.number, series))
        odd = np.logical_or.reduceat((rise < 0) | (new.gap > SILENCE), firsts)
        doubtful, amended = np.zeros(len(new), bool), []
        unsure = np.flatnonzero(odd | (self.count[series] < self.plain_from[series]))
        for lot in np.split(unsure, range(_AT_ONCE, len(unsure), _AT_ONCE)) if len(unsure) else ():
            rows = slice(None) if len(lot) == len(series) else spread(firsts[lot], counts[lot])
            found = self._apply_rules(new[rows], counts[lot], series[lot], meter)
            rise[rows], doubtful[rows] = found.rise, found.doubtful
            amended.append(found.amended)
        rings = self.number, self.time, self.gap, self.via_zero, self.rise
        self.count[series] += counts
        for ring, column in zip(rings, (*vars(new).values(), rise), strict=True):
            sizes = np.minimum(counts, width := ring.shape[1])
            places = spread(self.count[series] - sizes, sizes) % width
            ring[series.repeat(sizes), places] = column[spread(edges[1:] - sizes, sizes)]
        self.plain_from[series[odd]] = self.count[series[odd]] + AHEAD + LONGEST
        return Judged(rise, doubtful, Amended.concat(amended))

    def _apply_rules(self, new: Changes, counts: Array, series: Array, meter: str) -> Judged:
        numbers = self.count[series, None] + np.arange(-KEPT, 0)
        ring = series[:, None], numbers % KEPT
        old = Changes(self.number[ring], self.time[ring], self.gap[ring], self.via_zero[ring])
        starts = edges_from(counts + KEPT + PADDING)[:-1] + PADDING
        old_rows = starts[:, None] + np.arange(KEPT)
        table = Changes.blank(starts[-1] + KEPT + counts[-1] + PADDING)
        # A mask, since it copies several times as fast as an index.
        new_rows = np.tile([False, True], len(series)).repeat(
            np.c_[np.full(len(series), KEPT + PADDING), counts].ravel()
        )
        new_rows = np.append(new_rows, np.zeros(PADDING, bool))
        table.put(old_rows, old)
        table.put(new_rows, new)
        table.gap[1:][np.isnan(table.number[:-1])] = np.nan
        rise, ring = rises(table, meter), (series[:, None], numbers[:, -AHEAD:] % AHEAD)
        before, now = self.rise[ring], rise[old_rows[:, -AHEAD:]]
        self.rise[ring], own = now, np.nonzero(now != before)
        amended = Amended(series[own[0]], old.time[:, -AHEAD:][own], before[own], now[own])
        early = spread(starts + KEPT, np.clip(LONGEST + 1 - self.count[series], 0, counts))
        left, size, right = (
            abs(table.number[early + at] - table.number[early + at - 1]) for at in (-1, 0, 1)
        )
        doubtful = np.zeros(len(table), bool)
        doubtful[early] = size > 10 * np.nan_to_num(np.fmax(left, right))
        return Judged(rise[new_rows], doubtful[new_rows], amended)
