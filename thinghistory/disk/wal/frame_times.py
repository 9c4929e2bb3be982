"""Each log frame states the times of the values in the frames before it.

So the first sound frame after damage tells which windows may have lost values.
"""

from typing import NamedTuple

import attrs

from thinghistory.core import ops
from thinghistory.core.ingest import records
from thinghistory.core.time.instants import LIMIT, SECOND

_REACHES = 1, 2, 16, 128  # frames: a flipped bit takes one, and a bad page two large ones or dozens of small
_NEVER = LIMIT // SECOND + 1


class TimeRange(NamedTuple):
    """The values in the last `frames` frames lie in the `seconds` seconds from `start` on."""

    frames: int
    start: int
    seconds: int


def span_of(op: ops.LoggedOp) -> tuple[int, int] | None:
    """Returns the `[start, end)` in which an operation's values lie, if it has any."""
    if isinstance(op, ops.Records) and op.data:
        times = [records.extreme_times(op.data)]
    elif isinstance(op, ops.Extend):
        times = [block.time for block in op.blocks]
    else:
        return None
    return min(int(each.min()) for each in times), max(int(each.max()) for each in times) + 1


@attrs.frozen
class FrameTimes:
    """The times, in seconds, of the latest frames. It is immutable, so a failed append changes nothing."""

    _starts: tuple[int, ...] = ()  # by frame, the newest first
    _ends: tuple[int, ...] = ()
    _in_file: int = 0  # frames
    _file_start: int = _NEVER
    _file_end: int = -_NEVER

    def in_new_file(self) -> FrameTimes:
        return FrameTimes(self._starts, self._ends)

    def plus(self, op: ops.LoggedOp) -> FrameTimes:
        span = span_of(op)
        start, end = (span[0] // SECOND, -(-span[1] // SECOND)) if span else (_NEVER, -_NEVER)
        starts, ends = (start, *self._starts)[: _REACHES[-1]], (end, *self._ends)[: _REACHES[-1]]
        return FrameTimes(
            starts, ends, self._in_file + 1, min(self._file_start, start), max(self._file_end, end)
        )

    def time_ranges(self) -> list[TimeRange]:
        """Returns a range for each of `_REACHES`, and then one for the whole file."""
        starts, ends = self._starts, self._ends
        bounds = [(min(n, len(starts)), min(starts[:n]), max(ends[:n])) for n in _REACHES if starts]
        bounds.append((self._in_file, self._file_start, self._file_end))
        return [
            TimeRange(n, start, end - start) if start < end else TimeRange(n, 0, 0)
            for n, start, end in bounds
        ]
