"""Sorts, groups and searches numpy columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def is_sorted(*keys: Array) -> bool:
    """Returns whether the rows are in order by the first key, then by the second, and so on."""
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
    """Returns the index that sorts rows by these keys, stably.

    Rows mostly arrive in order within the first key, so sorting by that key alone is tried first.
    """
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
    """Returns a stable `argsort`. Keys that fit in 16 bits are narrowed, for numpy's radix sort."""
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
    """Marks the last row of each group of successive rows that have equal keys."""
    marks = changes(*keys)
    return np.concatenate([marks[1:], marks[:1]])


def distinct(column: Array) -> Array:
    """Returns the sorted distinct values, far faster than `np.unique` on a nearly sorted column."""
    column = column[changes(column)]
    column.sort()
    return np.asarray(column[changes(column)])


def ranks(column: Array) -> tuple[Array, Array]:
    """Returns the sorted distinct values, and each row's position among them."""
    if len(column) and column.min() >= 0 and column.max() < 4 * len(column):
        present = np.bincount(column) > 0
        return np.flatnonzero(present), (np.cumsum(present) - 1)[column]
    levels = distinct(column)
    return levels, np.searchsorted(levels, column)


def edges_of(marks: Array) -> Array:
    """Returns the row at which each marked group starts, followed by the number of rows."""
    return np.concatenate([marks.nonzero()[0], [len(marks)]])


def sizes_of(edges: Array) -> Array:
    return np.asarray(edges[1:] - edges[:-1])


def edges_from(sizes: Array) -> Array:
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=edges[1:])
    return edges


def spread(starts: Array, sizes: Array) -> Array:
    """Returns `arange(start, start + size)` for each pair, joined."""
    edges = edges_from(sizes)
    return np.asarray(np.arange(edges[-1]) + np.repeat(starts - edges[:-1], sizes))


def find(known: Array, wanted: Array) -> Array:
    """Returns the position of each of `wanted` in the sorted `known`, or -1."""
    if not len(known):
        return np.full(wanted.shape, -1)
    position = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    return np.where(known[position] == wanted, position, -1)


def matching(known: Array, wanted: Array) -> tuple[Array, Array]:
    """Joins the sorted `known` with `wanted`, and returns the two positions of each pair of equal values."""
    first, stop = (np.searchsorted(known, wanted, side) for side in ("left", "right"))
    return spread(first, stop - first), np.repeat(np.arange(len(wanted)), stop - first)


def find_pairs(known: tuple[Array, Array], wanted: tuple[Array, Array]) -> Array:
    """Does `find` for (id, time) pairs, by encoding each id with its time, or its time's rank, as one int."""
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
    """Returns the greatest value so far within each group. `group` must be sorted."""
    levels, rank = ranks(values)
    floor = group * len(levels)
    return np.asarray(levels[np.maximum.accumulate(floor + rank) - floor])
