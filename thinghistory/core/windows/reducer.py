"""The one reducer: it turns blocks of samples into cells."""

from collections.abc import Sequence

import attrs
import numpy as np

from thinghistory.core.aggregates.cells import HUGE, SCALE, TOTALS, mean_of, squares_of
from thinghistory.core.columnar import values
from thinghistory.core.columnar.table import Array, Table, changes, edges_of, sizes_of
from thinghistory.core.history.block import Block, flattened
from thinghistory.core.time.grids import Regular, Windows
from thinghistory.core.time.instants import LATEST
from thinghistory.core.windows.recipe import Recipe

LARGE = 300_000  # samples in a block that is worth reducing beside other work; a fold has fewer


@attrs.frozen(eq=False)
class Groups:
    """A block's rows, grouped by run and window."""

    block: Block
    edges: Array
    run: Array
    start: Array

    @classmethod
    def of(cls, block: Block, windows: Windows) -> Groups:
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
        columns |= {name: groups.total(TOTALS[name], column) for name, column in vars(flows).items()}
    cells = flattened(columns, kinds.shape, slice(None))
    return cells[cells.kind != values.ABSENT]


@np.errstate(all="ignore")
def _statistics(groups: Groups, count: Array, aggregates: Sequence[str]) -> dict[str, Array]:
    block, first = groups.block, groups.edges[:-1]
    numbers = block.numbers()
    low, high = groups.total(np.minimum, numbers), groups.total(np.maximum, numbers)
    if low.min() > -HUGE and high.max() < HUGE:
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
            "sum": groups.total(np.add, np.where(abs(numbers) < HUGE, numbers, 0)),
            "huge": groups.total(np.add, np.where(abs(numbers) >= HUGE, numbers / SCALE, 0)),
        }
    if "std" in aggregates:
        squares = squares_of(numbers, np.repeat(mean_of(totals), count, axis=1))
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
