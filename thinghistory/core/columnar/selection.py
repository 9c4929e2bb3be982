"""Finds the numbers at given ranks among more numbers than fit in memory, in a few passes over them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from thinghistory.core.columnar.arrays import Array

_BIN_BITS = 16


def _sortable(bits: Array) -> Array:
    """Turns the bits of floats into ints in the same order, and those back again."""
    return np.asarray(bits ^ (bits >> 63 & (1 << 63) - 1))


class _Range(NamedTuple):
    """The `size` numbers whose sortable bits are from `low` to `high`."""

    low: int
    high: int
    size: int


class _Pass:
    """What one pass learns of a range: its numbers if they `fit` in memory, and else a histogram."""

    def __init__(self, within: _Range, fit: bool) -> None:
        self.within, self.size = within, 0
        self._kept: list[Array] | None = [] if fit else None
        self._shift = max((within.high - within.low).bit_length() - _BIN_BITS, 0)
        self._counts = np.zeros(1 << _BIN_BITS, np.int64)
        self._least, self._most = within.high, within.low

    def take(self, keys: Array) -> None:
        keys = keys[(keys >= self.within.low) & (keys <= self.within.high)]
        self.size += len(keys)
        if self._kept is not None:
            self._kept.append(keys)
        elif len(keys):
            np.add.at(
                self._counts, ((keys - self.within.low).view(np.uint64) >> self._shift).view(np.int64), 1
            )
            self._least, self._most = min(self._least, int(keys.min())), max(self._most, int(keys.max()))

    def narrowed(self, rank: int) -> tuple[_Range, int]:
        """Returns the part of the range that has the rank, and the rank within that."""
        if self._kept is not None:
            key = int(np.partition(np.concatenate(self._kept), rank)[rank])
            return _Range(key, key, 1), 0
        place = int(np.searchsorted(np.cumsum(self._counts), rank, "right"))
        low = self.within.low + (place << self._shift)
        ends = max(low, self._least), min(low + (1 << self._shift) - 1, self._most)
        return _Range(*ends, int(self._counts[place])), rank - int(self._counts[:place].sum())


def at_ranks(
    read: Callable[[], Iterable[Array]], count: int, extremes: Array, ranks: Array, at_once: int
) -> Array:
    """Returns the floats at those ranks among the `count` that each call of `read` yields, in pieces.

    It holds `at_once` of them at most. The results are NaN if `read` yields another count.
    """
    low, high = _sortable(extremes.view(np.int64)).tolist()
    places = [(_Range(low - 1, high + 1, count), rank) for rank in ranks.tolist()]  # a zero has two signs
    while ranges := {each for each, _ in places if each.low < each.high}:
        passes = {each: _Pass(each, each.size * len(ranges) <= at_once) for each in ranges}
        for numbers in read():
            keys = _sortable(numbers.view(np.int64))
            for own in passes.values():
                own.take(keys)
        if any(own.size != own.within.size for own in passes.values()):
            return np.full(len(ranks), np.nan)
        places = [passes[each].narrowed(rank) if each in passes else (each, 0) for each, rank in places]
    return _sortable(np.array([each.low for each, _ in places], np.int64)).view(np.float64)
