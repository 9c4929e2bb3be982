"""Readings: samples in order of time, each of which knows the one before it."""

from functools import cached_property
from typing import Any

import attrs
import numpy as np

from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, changes, edges_of
from thinghistory.core.columnar.samples import Samples


@attrs.frozen(eq=False, slots=False)
class Readings:
    """`samples` are sorted by series, time and order."""

    samples: Samples
    _last: Samples | None = None  # by series: the sample before these
    # By the class of an aggregate's totals: what each sample adds to them, where that needs a carry.
    contributions: dict[type, Any] = attrs.Factory(dict)

    @cached_property
    def number(self) -> Array:
        """Each sample's number, or NaN."""
        return values.numbers(self.samples.kind, self.samples.bits)

    @cached_property
    def edges(self) -> Array:
        """The row at which each series starts, followed by the number of rows."""
        return edges_of(changes(self.samples.series))

    @cached_property
    def series(self) -> Array:
        return np.asarray(self.samples.series[self.edges[:-1]])

    @cached_property
    def before(self) -> Samples:
        """For each of `series`, the sample before these, or an absent one."""
        return Samples.blank(len(self.series)) if self._last is None else self._last[self.series]

    def previous_numbers(self) -> Array:
        """Returns the number of the sample before each one, or NaN."""
        return self.previous(self.number, values.numbers(self.before.kind, self.before.bits))

    def previous(self, column: Array, carried: Array) -> Array:
        return previous(column, self.edges[:-1], carried)


def previous(column: Array, firsts: Array, carried: Array) -> Array:
    """Returns the column shifted down one row, with the `carried` values in each series' first row."""
    shifted = np.empty_like(column)
    shifted[1:], shifted[firsts] = column[:-1], carried
    return shifted
