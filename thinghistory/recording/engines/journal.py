"""Where `set` and `update` put their records: mapped memory, appended to without a lock.

`mmap.write` moves the position and copies in one step that no other thread can interrupt, and raises
`ValueError` when the record does not fit. That is the whole protocol; `append` is the slow way round.
"""

import mmap
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count

import attrs

from thinghistory.core.errors import StorageError
from thinghistory.core.ingest import records

Allocator = Callable[[int], tuple[int, mmap.mmap]]

SMALLEST = 1 << 17
LARGEST_FILE, LARGEST_IN_MEMORY = 1 << 20, 1 << 21  # a larger one folds cheaper, but a writer may wait for it
LARGEST_RECORD = SMALLEST // 4
_BUSY = 1.0  # seconds; a buffer that fills faster is followed by a larger one


def in_memory() -> Allocator:
    numbers = count(1)
    return lambda size: (next(numbers), mmap.mmap(-1, size))


def _no_room(record: bytes) -> int:
    raise ValueError


@attrs.define
class _Buffer:
    number: int
    memory: mmap.mmap
    taken: int
    end: int | None = None  # once it is sealed


class Journal:
    __slots__ = (
        "_allocate",
        "_allocating",
        "_buffers",
        "_largest",
        "_lock",
        "_refusal",
        "_since",
        "_size",
        "_spare",
        "asleep",
        "write",
    )

    def __init__(self, allocate: Allocator, largest: int) -> None:
        self.write: Callable[[bytes], int] = _no_room
        self.asleep = True  # whether the next writer has to wake the worker
        self._allocate, self._largest = allocate, largest
        self._buffers: deque[_Buffer] = deque()
        self._spare: tuple[int, mmap.mmap] | None = None
        self._size, self._since = SMALLEST, 0.0
        self._refusal: Callable[[], Exception] | None = None
        self._lock, self._allocating = threading.Lock(), threading.Lock()

    @property
    def backlog(self) -> int:
        """The buffers that are full and not folded yet."""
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
        """Reading the rest moves the position to the end in one step, so no writer can slip in after it."""
        with self._lock:
            self.write = _no_room
            if self._buffers and (last := self._buffers[-1]).end is None:
                last.end = len(last.memory) - len(last.memory.read())

    def stamp(self, now: int, wall: int) -> None:
        with self._lock:
            if self._buffers:
                self._buffers[-1].memory[records.STAMP_AT : records.FIRST_RECORD] = records.stamp(now, wall)

    def prepare(self) -> None:
        """Makes the next buffer ahead of need, while they fill fast. A failure shows when it is needed."""
        with self._allocating:
            if self._size > SMALLEST and not (self._spare or self._refusal):
                try:
                    self._spare = self._allocate(self._size)
                except StorageError:
                    self._size = SMALLEST

    def take(self) -> Iterator[tuple[bytes, tuple[int, int]]]:
        """The records that are new, each lot with the position after it. For one caller at a time."""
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
    def has_news(self) -> bool:
        with self._lock:
            return any(b.end is not None or b.memory.tell() > b.taken for b in self._buffers)

    def disown(self, refusal: Callable[[], Exception]) -> None:
        """For a forked child: it shares the memory but not the position, and its locks may be stuck."""
        self.write, self._refusal, self._buffers, self._spare = _no_room, refusal, deque(), None
        self._lock, self._allocating = threading.Lock(), threading.Lock()

    def refuse(self, refusal: Callable[[], Exception]) -> None:
        """Takes no more records. Those that it has can still be taken."""
        with self._allocating:
            self._refusal = refusal
            self._seal()
            if self._spare:
                self._spare[1].close()
