"""What each frame of the log says of the frames before it: the times of their values. So the first frame
after damage tells which windows may have lost values."""

import copy
from collections import deque
from itertools import islice
from typing import NamedTuple

from thinghistory.core import ops, records
from thinghistory.core.times import LIMIT, SECOND

_REACHES = 1, 2, 16, 128  # frames: a flipped bit takes one, and a bad page two large ones or dozens of small
_NEVER = LIMIT // SECOND + 1


class Stretch(NamedTuple):
    """The values in the last `frames` frames lie in the `seconds` seconds from `start` on."""

    frames: int
    start: int
    seconds: int


def span_of(op: ops.Op) -> tuple[int, int] | None:
    """The `[start, end)` in which an operation's values lie, if it has any."""
    if isinstance(op, ops.Records) and op.data:
        times = [records.times_of(op.data)]
    elif isinstance(op, ops.Extend):
        times = [block.time for block in op.blocks]
    else:
        return None
    return min(int(each.min()) for each in times), max(int(each.max()) for each in times) + 1


class Trail:
    """The frames of an append that failed must be added to a copy, or the count of frames would be wrong."""

    def __init__(self) -> None:
        self._starts = deque[int](maxlen=_REACHES[-1])  # in seconds, of the newest frame first
        self._ends = deque[int](maxlen=_REACHES[-1])
        self.restart()

    def restart(self) -> None:
        """A new file begins. The longest stretch reaches back to here."""
        self._count, self._start, self._end = 0, _NEVER, -_NEVER

    def copy(self) -> "Trail":
        other = copy.copy(self)
        other._starts, other._ends = self._starts.copy(), self._ends.copy()
        return other

    def add(self, op: ops.Op) -> None:
        span = span_of(op)
        start, end = (span[0] // SECOND, -(-span[1] // SECOND)) if span else (_NEVER, -_NEVER)
        self._starts.appendleft(start)
        self._ends.appendleft(end)
        self._count, self._start, self._end = self._count + 1, min(self._start, start), max(self._end, end)

    def stretches(self) -> list[Stretch]:
        """The shortest first."""
        reaches = {min(reach, len(self._starts)) for reach in _REACHES} - {0}
        bounds = {n: (min(islice(self._starts, n)), max(islice(self._ends, n))) for n in sorted(reaches)}
        if self._count > len(self._starts):
            bounds[self._count] = self._start, self._end
        return [
            Stretch(frames, start, end - start) if start < end else Stretch(frames, 0, 0)
            for frames, (start, end) in bounds.items()
        ]
