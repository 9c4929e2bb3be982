"""Tables with a row for each value."""

from typing import Annotated, Self

import attrs
import msgpack
import numpy as np

from thinghistory.core.columnar.arrays import Array, arrange, endings
from thinghistory.core.columnar.table import Table
from thinghistory.core.columnar.values import ABSENT, BOOL, PACKED, typed


@attrs.define(eq=False, slots=False)
class Values(Table):
    """Encoded values. A blank row is absent."""

    kind: Annotated[Array, np.uint8(ABSENT)]
    bits: Array
    packed: Annotated[Array, None]

    def decoded(self) -> Array:
        """Returns the Python values, as an object array."""
        present = np.flatnonzero(np.bincount(self.kind)).tolist()
        if len(present) == 1 and present[0] <= BOOL:
            return typed(present[0], self.bits).astype(object)
        decoded = np.empty(len(self), object)
        for kind in present:
            where = np.flatnonzero(self.kind == kind)
            if kind == PACKED:
                unpacked = (msgpack.unpackb(each, strict_map_key=False) for each in self.packed[where])
                decoded[where] = np.fromiter(unpacked, object, len(where))
            elif kind <= BOOL:
                decoded[where] = typed(kind, self.bits[where])
        return decoded


@attrs.define(eq=False, slots=False)
class Samples(Values):
    """Values, each with its series, its time, and the number of the update in which it arrived."""

    series: Array
    time: Annotated[Array, -(2**63)]
    order: Array

    def by_series(self) -> Self:
        """Returns them sorted by series, then time, then arrival."""
        return self[arrange(self.series, self.time, self.order)]

    def by_arrival(self) -> Self:
        """Returns them sorted by update, then series."""
        return self[arrange(self.order, self.series)]

    def latest(self) -> Self:
        """Returns each series' sample with the latest time; on a tie, the later arrival."""
        ranked = self.by_series()
        return ranked[endings(ranked.series)]
