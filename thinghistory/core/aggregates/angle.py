"""`angle_avg`: the mean direction of angles in degrees."""

from typing import Annotated, ClassVar

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Aggregate, Context, Reduction, Totals
from thinghistory.core.aggregates.basic import Statistics
from thinghistory.core.aggregates.cells import Cells, Repeats
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.table import Bundle

_DECIMALS = 10  # finer digits are rounding, which would give 359.99999999999994 for north


@attrs.define(eq=False, slots=False)
class Direction(Totals):
    """The sum of the angles' unit vectors."""

    STORED_AS: ClassVar = {"east": "east", "north": "north"}

    east: Annotated[Array, 0.0]
    north: Annotated[Array, 0.0]


class AngleAvg(Aggregate[Direction]):
    name, suffix, totals = "angle_avg", ".AngleAvg", Direction

    def reduce(self, reduction: Reduction) -> Direction:
        radians = np.deg2rad(reduction.numbers)
        parts = [np.sin(radians), np.cos(radians)]
        return Direction(
            *(reduction.groups.total(np.add, p if reduction.ordinary else np.nan_to_num(p)) for p in parts)
        )

    def merge(self, parts: Bundle, repeats: Repeats, merged: Bundle) -> Direction:
        return parts.get(Direction).map(lambda column: repeats.total(np.add, column))

    def finish(self, cells: Cells, context: Context) -> Array:
        """Angles that cancel, such as 0 and 180, have no mean."""
        own, n = cells.totals.get(Direction), cells.totals.get(Statistics).n
        degrees = np.round(np.rad2deg(np.arctan2(own.east, own.north)) % 360, _DECIMALS) % 360
        return np.asarray(np.where(np.hypot(own.east, own.north) > 1e-9 * n, degrees, np.nan))
