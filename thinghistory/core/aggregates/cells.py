"""A *cell* is the running totals of one series in one window. Cells merge in any order and grouping, so
batching never changes a result."""

from collections.abc import Sequence

import attrs
import numpy as np

from thinghistory.core.columnar import values
from thinghistory.core.columnar.table import Array, Table, arrange, changes, edges_of, ranks
from thinghistory.core.time.instants import EARLIEST, LATEST

# Numbers past HUGE, such as a device's DBL_MAX for "no reading", are summed apart and scaled down, so that
# their mean does not overflow.
HUGE, SCALE, ROOT_SCALE = 1e280, 2.0**128, 2.0**600
AREA_UNIT = 2.0**63  # nanoseconds; no window is longer, so an area is never larger than its numbers

TOTALS: dict[str, np.ufunc] = dict.fromkeys(
    ("count", "n", "others", "sum", "huge", "squares", "huge_squares", "area", "held", "rise"), np.add
)
TOTALS |= {"min": np.fmin, "max": np.fmax, "hold_basis": np.minimum, "meter_basis": np.minimum}
_FIRST = ("first", "first_time", "first_order")


def no_cells() -> Table:
    return values.no_samples().plus(start=np.empty(0, np.int64), count=np.empty(0, np.int64))


def upgraded(cells: Table) -> Table:
    """Stored cells, with the column that format 1 lacks."""
    lacking = "squares" in vars(cells) and "huge_squares" not in vars(cells)
    return cells.plus(huge_squares=np.zeros(len(cells))) if lacking else cells


def empty_cells(like: Table, given: Table) -> Table:
    """Cells with the columns of `like` that hold no sample. They add just what is `given`."""
    neutral = {"min": np.nan, "max": np.nan, "time": EARLIEST, "packed": None, "first_time": LATEST}
    blank = {
        name: np.full(len(given), neutral.get(name, 0), column.dtype) for name, column in vars(like).items()
    }
    return Table(**blank).plus(**vars(given))


def squares_of(numbers: Array, mean: Array) -> dict[str, Array]:
    """The squared distances from the mean; 0 for NaN. Those too large to be summed are apart, scaled down."""
    squares = np.square(numbers - mean)
    if squares.max() < HUGE:
        return {"squares": squares}
    scaled = np.square(numbers / ROOT_SCALE - mean / ROOT_SCALE)
    return {
        "squares": np.where(squares < HUGE, squares, 0),
        "huge_squares": np.where(squares >= HUGE, scaled, 0),
    }


def mean_of(totals: dict[str, Array]) -> Array:
    """Held within the extremes, so that rounding cannot move the mean of equal numbers off them."""
    mean = totals["sum"] / totals["n"]
    if totals["huge"].any():
        mean = mean + totals["huge"] / totals["n"] * SCALE
    return np.asarray(np.minimum(np.maximum(mean, totals["min"]), totals["max"]))


@attrs.frozen(eq=False)
class _Repeats:
    """Rows in groups of one or a few, for which `ufunc.at` is three times as fast as `reduceat`."""

    heads: Array  # each group's first row
    others: Array  # the other rows
    into: Array  # and their groups

    def total(self, how: np.ufunc, column: Array) -> Array:
        totals = column[self.heads]
        how.at(totals, self.into, column[self.others])
        return np.asarray(totals)

    def greatest(self, time: Array, order: Array) -> Array:
        """Each group's row with the greatest time, and among those the greatest order."""
        top = self.total(np.maximum, time)
        orders = np.where(time[self.heads] == top, order[self.heads], np.iinfo(np.int64).min)
        tied = time[self.others] == top[self.into]
        others, into, rows = self.others[tied], self.into[tied], self.heads.copy()
        np.maximum.at(orders, into, order[others])
        won = order[others] == orders[into]
        rows[into[won]] = others[won]
        return rows


@np.errstate(all="ignore")
def merge(tables: Sequence[Table]) -> Table:
    """One cell for each series and window, sorted by the window's start and then by series."""
    cells = Table.concat(tables)
    if not len(cells):
        return cells
    runs = edges_of(changes(cells.start))
    window = np.repeat(ranks(cells.start[runs[:-1]])[1], np.diff(runs))
    key = window * (int(cells.series.max()) + 1) + cells.series
    index = arrange(key)
    marks = changes(key[index])
    if marks.all():
        return cells[index]
    index = np.arange(len(cells))[index]
    heads, others, into = index[marks], index[~marks], (np.cumsum(marks) - 1)[~marks]
    groups = _Repeats(heads, others, into)
    lasts = groups.greatest(cells.time, cells.order)
    merged = {
        name: groups.total(TOTALS[name], column) for name, column in vars(cells).items() if name in TOTALS
    }
    merged = vars(cells.only(*(name for name in vars(cells) if name not in merged))[lasts]) | merged
    if "squares" in merged:
        mean = np.empty(len(cells))
        mean[index] = mean_of(merged)[np.cumsum(marks) - 1]
        for name, between in squares_of(mean_of(vars(cells)), mean).items():
            merged[name] = merged[name] + groups.total(np.add, cells.n * between)
    if "first" in merged:
        firsts = groups.greatest(~cells.first_time, ~cells.first_order)
        merged |= vars(cells.only(*_FIRST)[firsts])
    return Table(**merged)
