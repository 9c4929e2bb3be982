"""The journal: mapped memory to which `set` and `update` append their records, without a lock.

This relies on the GIL. `mmap.write` holds it while it copies a record and moves the position, so threads
cannot interleave; and all threads see `write` and `asleep` change in one order. A free-threaded Python is
therefore refused. `mmap.write` raises `ValueError` if the record does not fit, and the writer then takes the
slow path.
"""

import mmap
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count

import attrs

from thinghistory.core.errors import StorageError, ThingHistoryError
from thinghistory.core.ingest import records

Allocator = Callable[[int], tuple[int, mmap.mmap]]

SMALLEST = 1 << 17
LARGEST_RECORD = SMALLEST // 4
_BUSY = 1.0  # seconds; a buffer that fills faster is followed by a larger one


def _in_memory() -> Allocator:
    numbers = count(1)
    return lambda size: (next(numbers), mmap.mmap(-1, size))


def require_gil() -> None:
    if not sys._is_gil_enabled():
        raise ThingHistoryError(
            "recording needs the GIL: start Python with PYTHON_GIL=1, or use the standard build"
        )


def _no_room(record: bytes) -> int:
    raise ValueError


@attrs.define
class _Buffer:
    number: int
    memory: mmap.mmap
    taken: int
    end: int | None = None  # once it is sealed


@attrs.define(eq=False)
class Journal:
    _allocate: Allocator = attrs.Factory(_in_memory)
    _largest: int = 1 << 21  # a larger buffer folds cheaper, but a writer may have to wait for the fold
    write: Callable[[bytes], int] = _no_room
    asleep: bool = True  # whether the next writer has to call `wake`
    wake: Callable[[], None] = lambda: None
    _buffers: deque[_Buffer] = attrs.Factory(deque)
    _spare: tuple[int, mmap.mmap] | None = None
    _size: int = SMALLEST
    _since: float = 0.0  # when the last buffer was begun
    _refusal: Callable[[], Exception] | None = None
    _lock: threading.Lock = attrs.Factory(threading.Lock)
    _allocating: threading.Lock = attrs.Factory(threading.Lock)

    @property
    def backlog(self) -> int:
        """The number of buffers that are full and not folded yet."""
        return len(self._buffers) - 1

    def make_room(self, size: int) -> None:
        """Goes on to the next buffer, unless another thread just has."""
        with self._allocating:
            with self._lock:
                last = self._buffers[-1] if self._buffers else None
                room = len(last.memory) - last.memory.tell() if last else 0
            if room < size and not self._refusal:
                self._rotate()

    def append(self, record: bytes) -> None:
        with self._allocating:
            while True:
                if self._refusal:
                    raise self._refusal()
                try:
                    self.write(record)
                except ValueError:
                    self._rotate()
                else:
                    return

    def _rotate(self) -> None:
        self._seal()
        busy, self._since = time.monotonic() - self._since < _BUSY, time.monotonic()
        self._size = min(self._size * 4, self._largest) if busy else max(self._size // 2, SMALLEST)
        (number, memory), self._spare = self._spare or self._allocate(SMALLEST), None
        with self._lock:
            memory.seek(records.FIRST_RECORD)
            self._buffers.append(_Buffer(number, memory, records.FIRST_RECORD))
            self.write = memory.write

    def _seal(self) -> None:
        """Ends the current buffer. Reading its rest moves the position to the end, which stops writers."""
        with self._lock:
            self.write = _no_room
            if self._buffers and (last := self._buffers[-1]).end is None:
                last.end = len(last.memory) - len(last.memory.read())

    def stamp(self, now: int, wall: int) -> None:
        with self._lock:
            if self._buffers:
                self._buffers[-1].memory[records.STAMP_AT : records.FIRST_RECORD] = records.stamp(now, wall)

    def prepare(self) -> None:
        """Allocates the next buffer early while buffers fill fast. A failure is raised when it is needed."""
        with self._allocating:
            if self._size > SMALLEST and not (self._spare or self._refusal):
                try:
                    self._spare = self._allocate(self._size)
                except StorageError:
                    self._size = SMALLEST

    def take(self) -> Iterator[tuple[bytes, tuple[int, int]]]:
        """Yields lots of new records, each with the position after it. One thread may call it at a time."""
        for _ in range(len(self._buffers)):
            with self._lock:
                buffer = self._buffers[0]
                start, buffer.taken = buffer.taken, buffer.memory.tell() if buffer.end is None else buffer.end
                data = buffer.memory[start : buffer.taken]
                if sealed := buffer.end is not None:
                    self._buffers.popleft().memory.close()
            if data:
                yield data, (buffer.number, buffer.taken)
            if not sealed:
                return

    @property
    def has_records(self) -> bool:
        with self._lock:
            return any(b.end is not None or b.memory.tell() > b.taken for b in self._buffers)

    def disown(self, refusal: Callable[[], Exception]) -> None:
        """Refuses all records in a forked child, which shares the parent's memory but not its position."""
        self.write, self._refusal, self._buffers, self._spare = _no_room, refusal, deque(), None
        self._lock, self._allocating = threading.Lock(), threading.Lock()

    def refuse(self, refusal: Callable[[], Exception]) -> None:
        """Refuses further records. Those that it has can still be taken."""
        with self._allocating:
            self._refusal = refusal
            self._seal()
            if self._spare:
                self._spare[1].close()
