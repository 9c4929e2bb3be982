"""The one reducer. It turns blocks into *cells*, the running totals of one series in one window, and cells
into aggregates. Cells merge in any order and grouping, so batching never changes a result."""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from thinghistory.core import values
from thinghistory.core.block import Block, flattened
from thinghistory.core.recipe import Recipe
from thinghistory.core.table import Array, Table, arrange, changes, edges_of, ranks, sizes_of
from thinghistory.core.times import EARLIEST, LATEST, span_ns
from thinghistory.core.windows import Regular, Windows

# Numbers past _HUGE, such as a device's DBL_MAX for "no reading", are summed apart and scaled down, so that
# their mean does not overflow.
_HUGE, _SCALE, _ROOT_SCALE = 1e280, 2.0**128, 2.0**600
LARGE = 300_000  # samples in a block that is worth reducing beside other work; a fold has fewer
AREA_UNIT = 2.0**63  # nanoseconds; no window is longer, so an area is never larger than its numbers

_TOTALS: dict[str, np.ufunc] = dict.fromkeys(
    ("count", "n", "others", "sum", "huge", "squares", "huge_squares", "area", "held", "rise"), np.add
)
_TOTALS |= {"min": np.fmin, "max": np.fmax, "hold_basis": np.minimum, "meter_basis": np.minimum}
_FIRST = ("first", "first_time", "first_order")


@attrs.frozen(eq=False)
class Groups:
    """A block's rows, grouped by run and window."""

    block: Block
    edges: Array
    run: Array
    start: Array

    @classmethod
    def of(cls, block: Block, windows: Windows) -> "Groups":
        if len(block.things) == 1 and isinstance(windows, Regular) and len(block.time) > 4096:
            first, last = windows.start_of(block.time[[0, -1]]).tolist()
            if (count := (last - first) // windows.size + 1) < len(block.time) // 16:  # search, not divide
                starts = first + windows.size * np.arange(count)
                edges = np.append(np.searchsorted(block.time, starts), len(block.time))
                used = np.flatnonzero(sizes_of(edges))
                return cls(block, np.append(edges[used], edges[-1]), np.zeros_like(used), starts[used])
        starts = windows.start_of(block.time)
        marks = changes(starts)
        marks[block.edges[:-1]] = True
        edges = edges_of(marks)
        return cls(block, edges, np.searchsorted(block.edges, edges[:-1], "right") - 1, starts[edges[:-1]])

    def total(self, how: np.ufunc, cells: Array) -> Array:
        if cells.ndim == 1 or cells.size < LARGE:
            return np.asarray(how.reduceat(cells, self.edges[:-1], axis=-1))
        starts = self.edges[:-1] + cells.shape[1] * np.arange(len(cells))[:, None]
        return np.asarray(how.reduceat(cells.ravel(), starts.ravel()).reshape(starts.shape))  # frees the GIL


def reduce(groups: Groups, recipe: Recipe, flows: Table | None = None) -> Table:
    """The cells of a block, each with its last sample. `flows` has further columns to total, row for row."""
    block, last = groups.block, groups.edges[1:] - 1
    count, kinds = sizes_of(groups.edges), block.kinds.take(groups.run, axis=1)
    columns = {
        "series": block.series.take(groups.run, axis=1),
        "kind": kinds,
        "start": groups.start,
        "time": block.time[last],
        "order": block.order[last],
        "bits": block.bits.take(last, axis=1),
        "packed": None if block.packed is None else block.packed.take(last, axis=1),
        "count": count,
    }
    if recipe.aggregates:
        columns["others"] = count * (kinds == values.PACKED)
        columns |= _statistics(groups, count, recipe.aggregates)
    if flows is not None:
        columns |= {name: groups.total(_TOTALS[name], column) for name, column in vars(flows).items()}
    cells = flattened(columns, kinds.shape, slice(None))
    return cells[cells.kind != values.ABSENT]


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


@np.errstate(all="ignore")
def _statistics(groups: Groups, count: Array, aggregates: Sequence[str]) -> dict[str, Array]:
    block, first = groups.block, groups.edges[:-1]
    numbers = block.numbers()
    low, high = groups.total(np.minimum, numbers), groups.total(np.maximum, numbers)
    if low.min() > -_HUGE and high.max() < _HUGE:
        totals = {
            "n": count,
            "min": low,
            "max": high,
            "sum": groups.total(np.add, numbers),
            "huge": np.zeros(1),
        }
        finite = None
    else:
        finite = np.isfinite(numbers)
        numbers = np.where(finite, numbers, np.nan)
        totals = {
            "n": groups.total(np.add, finite.astype(np.int64)),
            "min": groups.total(np.fmin, numbers),
            "max": groups.total(np.fmax, numbers),
            "sum": groups.total(np.add, np.where(abs(numbers) < _HUGE, numbers, 0)),
            "huge": groups.total(np.add, np.where(abs(numbers) >= _HUGE, numbers / _SCALE, 0)),
        }
    if "std" in aggregates:
        squares = _squares(numbers, np.repeat(_mean(totals), count, axis=1))
        totals["huge_squares"] = np.zeros(1)
        totals |= {name: groups.total(np.add, column) for name, column in squares.items()}
    if "first" in aggregates:
        rows = np.broadcast_to(first, low.shape)
        if finite is not None:
            rows = groups.total(np.minimum, np.where(finite, np.arange(len(block.time)), len(block.time) - 1))
        totals["first"] = np.take_along_axis(numbers, rows, axis=1)
        totals["first_time"] = np.where(totals["n"] > 0, block.time[rows], LATEST)
        totals["first_order"] = block.order[rows]
    return totals


def _squares(numbers: Array, mean: Array) -> dict[str, Array]:
    """The squared distances from the mean; 0 for NaN. Those too large to be summed are apart, scaled down."""
    squares = np.square(numbers - mean)
    if squares.max() < _HUGE:
        return {"squares": squares}
    scaled = np.square(numbers / _ROOT_SCALE - mean / _ROOT_SCALE)
    return {
        "squares": np.where(squares < _HUGE, squares, 0),
        "huge_squares": np.where(squares >= _HUGE, scaled, 0),
    }


def _mean(totals: dict[str, Array]) -> Array:
    """Held within the extremes, so that rounding cannot move the mean of equal numbers off them."""
    mean = totals["sum"] / totals["n"]
    if totals["huge"].any():
        mean = mean + totals["huge"] / totals["n"] * _SCALE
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
        name: groups.total(_TOTALS[name], column) for name, column in vars(cells).items() if name in _TOTALS
    }
    merged = vars(cells.only(*(name for name in vars(cells) if name not in merged))[lasts]) | merged
    if "squares" in merged:
        mean = np.empty(len(cells))
        mean[index] = _mean(merged)[np.cumsum(marks) - 1]
        for name, between in _squares(_mean(vars(cells)), mean).items():
            merged[name] = merged[name] + groups.total(np.add, cells.n * between)
    if "first" in merged:
        firsts = groups.greatest(~cells.first_time, ~cells.first_order)
        merged |= vars(cells.only(*_FIRST)[firsts])
    return Table(**merged)


@np.errstate(all="ignore")
def aggregates_of(cells: Table, recipe: Recipe) -> dict[str, Array]:
    """Each aggregate of whole cells: NaN where it is absent."""
    formulas: dict[str, Callable[[], Array]] = {
        "avg": lambda: _mean(vars(cells)),
        "min": lambda: cells.min,
        "max": lambda: cells.max,
        "n": lambda: cells.n,
        "sum": lambda: cells.sum + cells.huge * _SCALE,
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
    return np.where(cells.n > 1, np.hypot(usual, huge * _ROOT_SCALE), np.nan)


def _time_avg(cells: Table, recipe: Recipe) -> Array:
    """The cells hold the time up to their last samples; the rest of each window is added here."""
    last = values.numbers(cells.kind, cells.bits)
    rest = np.minimum(
        recipe.windows.end_of(cells.start) - cells.time, span_ns(recipe.parameters.max_hold) or LATEST
    )
    rest = np.where(np.isnan(last), 0, rest)
    share = rest / (cells.held + rest)
    return np.asarray(cells.area / (cells.held + rest) * AREA_UNIT + np.nan_to_num(last) * share)
