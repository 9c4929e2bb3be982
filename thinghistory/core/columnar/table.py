"""Named numpy columns of one length, and the sorting and grouping that the rest of the core is written in."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_NONE = np.empty(1, object)
_NONES = np.broadcast_to(_NONE, sys.maxsize // 16)


def nones(count: int) -> Array:
    """A read-only column of `None` that takes no memory, and no time in a `Table`. Most cells are numbers and
    have no packed value, and an object column costs as much as five others."""
    return _NONES[:count]


def is_nones(column: Array) -> bool:
    return column.base is _NONE


class Table:
    """Columns as attributes. Only `put` changes a table; all else gives a new one."""

    def __init__(self, **columns: Array) -> None:
        self.__dict__ = columns

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...

    def __len__(self) -> int:
        for column in self.__dict__.values():
            return len(column)
        return 0

    def __getitem__(self, rows: Array | slice) -> Table:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = slice(None) if rows.all() else np.flatnonzero(rows)
        if isinstance(rows, slice):
            return Table(**{name: column[rows] for name, column in vars(self).items()})
        return Table(**{name: _take(column, rows) for name, column in vars(self).items()})

    def plus(self, **columns: Array) -> Table:
        return Table(**(vars(self) | columns))

    def only(self, *names: str) -> Table:
        return Table(**{name: vars(self)[name] for name in names})

    def sorted(self, *names: str) -> Table:
        return self[arrange(*(vars(self)[name] for name in names))]

    def copy(self) -> Table:
        return Table(**{name: column.copy() for name, column in vars(self).items()})

    def put(self, rows: Array, source: Table) -> None:
        for name, column in vars(self).items():
            column[rows] = vars(source)[name]

    def grown(self, size: int, blank: Callable[[int], Table]) -> Table:
        """This table with at least `size` rows, for a table that is indexed by id."""
        return self if size <= len(self) else Table.concat([self, blank(size + size // 4 - len(self))])

    @staticmethod
    def concat(tables: Sequence[Table]) -> Table:
        """The rows of all the tables, in the columns of the first that has any."""
        tables = [table for table in tables if len(table)] or tables[:1]
        if len(tables) == 1:
            return tables[0]
        return Table(**{name: _join([vars(table)[name] for table in tables]) for name in vars(tables[0])})


def _take(column: Array, rows: Array) -> Array:
    return nones(len(rows)) if is_nones(column) else column.take(rows, axis=0)


def _join(columns: list[Array]) -> Array:
    return nones(sum(map(len, columns))) if all(map(is_nones, columns)) else np.concatenate(columns)


def integers(*names: str) -> Table:
    """A table with no rows."""
    return Table(**{name: np.empty(0, np.int64) for name in names})


def is_sorted(*keys: Array) -> bool:
    """Whether the rows are in order by the first key, then by the second, and so on."""
    tied = None
    for number, key in enumerate(keys, 1):
        falls = key[1:] < key[:-1]
        if (falls if tied is None else falls & tied).any():
            return False
        if number < len(keys):
            tied = key[1:] == key[:-1] if tied is None else (key[1:] == key[:-1]) & tied
            if not tied.any():
                break
    return True


def arrange(*keys: Array) -> Array | slice:
    """The index that sorts rows, stably. Rows mostly arrive in order within the first key, so that is tried
    first, unless the second key is plainly shuffled."""
    if is_sorted(*keys):
        return slice(None)
    index = stable_order(keys[0])
    if len(keys) == 1:
        return index
    if is_sorted(*(key[index[:64]] for key in keys)) and is_sorted(*(key[index] for key in keys)):
        return index
    if len(index) > 4096:  # a quicksort is several times as fast as `lexsort`, and right without ties
        index = np.argsort(keys[1])
        index = index[stable_order(keys[0][index])]
        if changes(keys[0][index], keys[1][index]).all():
            return index
    return np.lexsort(keys[::-1])


def stable_order(key: Array) -> Array:
    """`argsort`, on 16 bits where the values allow: numpy then uses a radix sort."""
    if len(key) > 256 and int(key.max()) - int(low := key.min()) < 1 << 16:
        key = (key - low).astype(np.uint16)
    return np.argsort(key, kind="stable")


def changes(*keys: Array) -> Array:
    """Marks the first row of each group of successive rows that have equal keys."""
    marks = np.ones(len(keys[0]), bool)
    np.not_equal(keys[0][1:], keys[0][:-1], out=marks[1:])
    for key in keys[1:]:
        marks[1:] |= key[1:] != key[:-1]
    return marks


def endings(*keys: Array) -> Array:
    """Marks the last row of each such group."""
    marks = changes(*keys)
    return np.concatenate([marks[1:], marks[:1]])


def distinct(column: Array) -> Array:
    """`np.unique`, which hashes, takes many times as long on a column that is nearly in order."""
    column = column[changes(column)]
    column.sort()
    return np.asarray(column[changes(column)])


def ranks(column: Array) -> tuple[Array, Array]:
    """The distinct values, and each row's position among them."""
    if len(column) and column.min() >= 0 and column.max() < 4 * len(column):
        present = np.bincount(column) > 0
        return np.flatnonzero(present), (np.cumsum(present) - 1)[column]
    levels = distinct(column)
    return levels, np.searchsorted(levels, column)


def edges_of(marks: Array) -> Array:
    """Where each marked group starts, and then where the last one ends."""
    return np.concatenate([marks.nonzero()[0], [len(marks)]])


def sizes_of(edges: Array) -> Array:
    return np.asarray(edges[1:] - edges[:-1])


def edges_from(sizes: Array) -> Array:
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=edges[1:])
    return edges


def spread(starts: Array, sizes: Array) -> Array:
    """`arange(start, start + size)` for each pair, joined."""
    edges = edges_from(sizes)
    return np.asarray(np.arange(edges[-1]) + np.repeat(starts - edges[:-1], sizes))


def find(known: Array, wanted: Array) -> Array:
    """The position of each of `wanted` in the sorted `known`, or -1."""
    if not len(known):
        return np.full(wanted.shape, -1)
    position = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    return np.where(known[position] == wanted, position, -1)


def find_pairs(known: tuple[Array, Array], wanted: tuple[Array, Array]) -> Array:
    """`find` for (id, time) pairs, each made into one number: by its time, or else by its time's rank."""
    if not len(known[0]):
        return np.full(len(wanted[0]), -1)
    low, high = int(known[1].min()), int(known[1].max())
    if (span := high - low + 1) * (max(int(known[0][-1]), int(wanted[0].max(initial=0))) + 1) < 1 << 62:
        inside = (wanted[1] >= low) & (wanted[1] <= high)
        return find(
            known[0] * span + (known[1] - low), np.where(inside, wanted[0] * span + (wanted[1] - low), -1)
        )
    times = distinct(known[1])
    rank = find(times, wanted[1])
    pairs = known[0] * len(times) + np.searchsorted(times, known[1])
    return find(pairs, np.where(rank < 0, -1, wanted[0] * len(times) + rank))


def running_max(group: Array, values: Array) -> Array:
    """The greatest value so far within each group. `group` must not fall."""
    levels, rank = ranks(values)
    floor = group * len(levels)
    return np.asarray(levels[np.maximum.accumulate(floor + rank) - floor])
