"""Holds back the rows in an hour that a zone's clock shows twice, until their order decides their times."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from thinghistory.core.time.instants import DAY
from thinghistory.formats.table import Chunk
from thinghistory.formats.timestamps.stamps import Times


class RepeatedHours:
    def __init__(self, things_of: Callable[[Chunk], pl.Series]) -> None:
        self._things_of = things_of
        self._waiting: list[tuple[Chunk, Times]] = []
        self._direction = 0  # negative if the newest rows come first

    def without(self, chunk: Chunk, times: Times) -> tuple[Chunk, pl.Series]:
        """Keeps back the rows that are in doubt, and returns the others with their times."""
        if times.earliest is times.latest:
            return chunk, times.earliest
        self._direction += int(np.sign(np.diff(times.earliest.to_numpy())).sum())
        certain = times.earliest == times.latest
        if certain.all():
            return chunk, times.earliest
        self._waiting.append((chunk.filter(~certain), times.filter(~certain)))
        return chunk.filter(certain), times.earliest.filter(certain)

    def settled(
        self, unsettled: Callable[[list[int]], None], assumed: Callable[[int], None]
    ) -> Iterator[tuple[Chunk, pl.Series]]:
        """Yields the rows that were kept back, with their times.

        `unsettled` gets the lines whose order makes no sense, and `assumed` the first line that is put before
        the change for lack of any sign.
        """
        is_later: dict[int, bool] = {}
        unsigned: list[int] = []
        for rows in self._hours():
            lines, readings = zip(*(rows if self._direction >= 0 else reversed(rows)), strict=True)
            if (passes := _second_pass(readings)) is None:
                unsettled(sorted(lines))
            else:
                is_later.update(zip(lines, passes, strict=True))
                unsigned += () if any(passes) else lines
        if unsigned:
            assumed(min(unsigned))
        for chunk, times in self._waiting:
            later = pl.Series([is_later.get(line) for line in chunk.lines], dtype=pl.Boolean)
            chosen, known = times.latest.zip_with(later.fill_null(False), times.earliest), later.is_not_null()
            yield chunk.filter(known), chosen.filter(known)

    def _hours(self) -> list[list[tuple[int, int]]]:
        """Returns the lines and readings of each thing at each clock change."""
        hours = defaultdict(list)
        for chunk, times in self._waiting:
            weeks = (times.earliest + DAY) // (7 * DAY)  # from Wednesday on, far from any change
            for thing, week, line, time in zip(
                self._things_of(chunk), weeks, chunk.lines, times.earliest, strict=True
            ):
                hours[thing, week].append((line, time))
        return list(hours.values())


def _second_pass(readings: Sequence[int]) -> list[bool] | None:
    """Marks those of one thing's times in a repeated hour (oldest row first) that follow the change.

    `None` if their order does not tell.
    """
    steps_back = [row for row, (before, then) in enumerate(pairwise(readings), 1) if then < before]
    if len(steps_back) == 1:
        return [row >= steps_back[0] for row in range(len(readings))]
    if steps_back:
        return None
    rows: dict[int, list[int]] = {}  # sorted by the clock, or hourly: of equal readings, half are later
    for row, reading in enumerate(readings):
        rows.setdefault(reading, []).append(row)
    return [place * 2 >= len(equal) for equal in rows.values() for place in range(len(equal))]
