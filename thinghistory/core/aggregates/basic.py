"""The aggregates that the cells of whole windows give."""

from collections.abc import Callable

import numpy as np

from thinghistory.core.aggregates.cells import AREA_UNIT, ROOT_SCALE, SCALE, mean_of
from thinghistory.core.columnar import values
from thinghistory.core.columnar.table import Array, Table
from thinghistory.core.time.instants import span_ns
from thinghistory.core.windows.recipe import Recipe


@np.errstate(all="ignore")
def aggregates_of(cells: Table, recipe: Recipe) -> dict[str, Array]:
    """Each aggregate of whole cells: NaN where it is absent."""
    formulas: dict[str, Callable[[], Array]] = {
        "avg": lambda: mean_of(vars(cells)),
        "min": lambda: cells.min,
        "max": lambda: cells.max,
        "n": lambda: cells.n,
        "sum": lambda: cells.sum + cells.huge * SCALE,
        "std": lambda: _std(cells),
        "first": lambda: cells.first,
        "time_avg": lambda: _time_avg(cells, recipe),
        "increase": lambda: cells.rise,
    }
    found = {name: formulas[name]() for name in recipe.aggregates}
    if found and not cells.n.all():
        absent = {name: cells.others if name == "n" else np.nan for name in found}
        return {name: np.where(cells.n > 0, column, absent[name]) for name, column in found.items()}
    return found


def _std(cells: Table) -> Array:
    usual, huge = (np.sqrt(each / (cells.n - 1)) for each in (cells.squares, cells.huge_squares))
    return np.asarray(np.where(cells.n > 1, np.hypot(usual, huge * ROOT_SCALE), np.nan))


def _time_avg(cells: Table, recipe: Recipe) -> Array:
    """The cells hold the time up to their last samples; the rest of each window is added here.
    Durations are unsigned, since the range of a `read` may be longer than int64's 292 years."""
    last = values.numbers(cells.kind, cells.bits)
    rest = np.where(np.isnan(last), 0, recipe.windows.end_of(cells.start) - cells.time).view(np.uint64)
    if hold := span_ns(recipe.parameters.max_hold):
        rest = np.minimum(rest, hold)
    whole = cells.held.astype(np.uint64) + rest
    return np.asarray(cells.area / whole * AREA_UNIT + np.nan_to_num(last) * (rest / whole))
