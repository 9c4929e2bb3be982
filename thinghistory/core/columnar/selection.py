"""Finds the numbers at given ranks among more numbers than fit in memory, in a few passes over them."""

from collections.abc import Callable, Iterable

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array

_DIGIT = 16  # bits of a number that one pass settles


def _sortable(bits: Array) -> Array:
    """Turns the bits of floats into ints in the same order, and those back again."""
    return np.asarray(bits ^ (bits >> 63 & (1 << 63) - 1))


@attrs.frozen
class _Bucket:
    """The `size` numbers whose sortable bits, shifted right by `shift`, are `prefix`."""

    prefix: int
    shift: int
    size: int


@attrs.define(eq=False)
class _Pass:
    """What one pass learns of a bucket: its numbers if `kept`, and else their extremes and next digits."""

    bucket: _Bucket
    kept: list[Array] | None
    counts: Array = attrs.Factory(lambda: np.zeros(1 << _DIGIT, np.int64))
    extremes: set[int] = attrs.Factory(set)

    def take(self, keys: Array) -> None:
        shift = self.bucket.shift
        if not len(keys := keys[keys >> shift == self.bucket.prefix] if shift < 64 else keys):
            return
        if self.kept is not None:
            self.kept.append(keys)
            return
        np.add.at(self.counts, (keys >> shift - _DIGIT) - self._first_digit, 1)
        found = {int(keys.min()), int(keys.max()), *self.extremes}
        self.extremes = {min(found), max(found)}

    @property
    def _first_digit(self) -> int:
        return self.bucket.prefix << _DIGIT if self.bucket.shift < 64 else -(1 << _DIGIT - 1)

    @property
    def size(self) -> int:
        return int(self.counts.sum()) if self.kept is None else sum(map(len, self.kept))

    def narrowed(self, rank: int) -> tuple[_Bucket, int]:
        """Returns the bucket within this one that has the rank, and the rank in it. A shift of 0 is final."""
        if self.kept is not None:
            return _Bucket(int(np.partition(np.concatenate(self.kept), rank)[rank]), 0, 1), 0
        if len(self.extremes) == 1:
            return _Bucket(min(self.extremes), 0, 1), 0
        digit = int(np.searchsorted(np.cumsum(self.counts), rank, "right"))
        bucket = _Bucket(self._first_digit + digit, self.bucket.shift - _DIGIT, int(self.counts[digit]))
        return bucket, rank - int(self.counts[:digit].sum())


def at_ranks(read: Callable[[], Iterable[Array]], count: int, ranks: Array, at_once: int) -> Array:
    """Returns the floats at those ranks among the `count` that each call of `read` yields, in pieces.

    It holds `at_once` of them at most. The results are NaN if `read` yields another count.
    """
    places = [(_Bucket(0, 64, count), rank) for rank in ranks.tolist()]
    while buckets := {bucket for bucket, _ in places if bucket.shift}:
        passes = {each: _Pass(each, [] if each.size * len(buckets) <= at_once else None) for each in buckets}
        for numbers in read():
            keys = _sortable(numbers.view(np.int64))
            for each in passes.values():
                each.take(keys)
        if any(each.size != each.bucket.size for each in passes.values()):
            return np.full(len(ranks), np.nan)
        places = [passes[bucket].narrowed(rank) if bucket.shift else (bucket, 0) for bucket, rank in places]
    return _sortable(np.array([bucket.prefix for bucket, _ in places], np.int64)).view(np.float64)
