"""The idempotency keys of the last 24 hours, in 24 bytes each.

A key is kept as its 16-byte BLAKE2b hash and the time of its use. These lie end to end, oldest first, in
buckets of bytes. So a key needs no Python object, and a copy of them all shares the buckets.
"""

from bisect import bisect_left
from hashlib import blake2b
from itertools import pairwise

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import changes, edges_of, stable_order
from thinghistory.core.time.instants import DAY, EARLIEST, LATEST

_HASH, RECORD = 16, 24  # bytes
_BUCKETS = 4096  # a million keys leave 6 KB to search


def _hash(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=_HASH).digest()


def _bucket_of(hashed: bytes) -> int:
    return int.from_bytes(hashed[:2], "little") % _BUCKETS


def _time_at(bucket: bytes, offset: int) -> int:
    return int.from_bytes(bucket[offset + _HASH : offset + RECORD], "little", signed=True)


def _offset_of(bucket: bytes, time: int) -> int:
    """Returns the offset of the first key that was used at `time` or later."""
    return RECORD * bisect_left(range(0, len(bucket), RECORD), time, key=lambda at: _time_at(bucket, at))


def oldest_valid(now: int) -> int:
    """Returns the time before which used keys are forgotten."""
    return now - DAY + 1


@attrs.define(eq=False)
class UsedKeys:
    _buckets: dict[int, bytes] = attrs.Factory(dict)
    _latest: int = EARLIEST

    def has(self, key: str, now: int) -> bool:
        bucket = self._buckets.get(_bucket_of(hashed := _hash(key)), b"")
        offset = bucket.rfind(hashed)
        return offset >= 0 and _time_at(bucket, offset) >= oldest_valid(now)

    def add(self, key: str, now: int) -> None:
        self._latest = max(self._latest, now)  # the clock may have been set back while the recorder was down
        bucket = self._buckets.get(number := _bucket_of(hashed := _hash(key)), b"")
        record = hashed + self._latest.to_bytes(RECORD - _HASH, "little", signed=True)
        self._buckets[number] = bucket[_offset_of(bucket, oldest_valid(now)) :] + record

    def copy(self) -> UsedKeys:
        return UsedKeys(dict(self._buckets), self._latest)

    def records(self, start: int, end: int = LATEST) -> bytes:
        """Returns the bytes of the keys that were used in `[start, end)`."""
        buckets = self._buckets.values()
        return b"".join(bucket[_offset_of(bucket, start) : _offset_of(bucket, end)] for bucket in buckets)

    @classmethod
    def of(cls, records: bytes) -> UsedKeys:
        """Builds the set from results of `records`, joined in order of time."""
        rows = np.frombuffer(records, "<i8").reshape(-1, RECORD // 8)
        numbers = rows[:, 0] % _BUCKETS
        order = stable_order(numbers)
        edges = edges_of(changes(numbers[order])).tolist()
        shares = (order[low:high] for low, high in pairwise(edges))
        buckets = {int(numbers[share[0]]): rows[share].tobytes() for share in shares}
        return cls(buckets, int(rows[:, -1].max(initial=EARLIEST)))
