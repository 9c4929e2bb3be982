"""Appends operations to the log. An append is kept after a kill, and after a power cut once it is synced.

The file is allocated ahead of its end. New values are refused unless that reserve stays, so on a full disk
there is still room for the values that were accepted, and for polling and clearing.
"""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import FileIO

import attrs

from thinghistory.core import ops
from thinghistory.core.catalog import Define
from thinghistory.core.descriptions import Describe
from thinghistory.core.errors import StorageError
from thinghistory.core.history.block import PAGE_ROWS
from thinghistory.core.ingest import records
from thinghistory.disk.encoding import codec
from thinghistory.disk.files import frames, system
from thinghistory.disk.files.directory import Files, storage_errors
from thinghistory.disk.wal.frame_times import FrameTimes
from thinghistory.disk.wal.replay import Frame

LEAST_RESERVE = 1 << 14
_GROWTH = 1 << 18
_THIRD_COPY_DISTANCE = 1 << 13
# Much else depends on each of these.
_VITAL = Define, Describe, ops.Register, ops.Unregister, ops.DeleteThing


def _pieces(op: ops.LoggedOp) -> Iterator[ops.LoggedOp]:
    """Splits an operation with many values, so that one damaged frame costs a property few of them."""
    if isinstance(op, ops.Extend):
        yield from (attrs.evolve(op, blocks=[page]) for block in op.blocks for page in block.pages())
    elif isinstance(op, ops.Records):
        left = len(op.data)
        for number, data in enumerate(records.pieces(op.data, PAGE_ROWS)):
            left -= len(data)
            position = op.position and (op.position[0], op.position[1] - left)
            first_order = op.first_order + number * PAGE_ROWS
            yield attrs.evolve(op, data=data, first_order=first_order, position=position)
    else:
        yield op


def _outdated_by(new: ops.Positions, old: ops.LoggedOp) -> bool:
    return isinstance(old, ops.Positions) and old.token == new.token


@attrs.frozen
class Rotation:
    """The state of the log when it went on to the file `name`."""

    name: str
    serial: int
    size: int
    folds: int
    deferred: tuple[ops.LoggedOp, ...]
    usable: bool


class Log:
    def __init__(self, files: Files, serial: int, synced: int) -> None:
        self.serial, self.synced = serial, synced  # of the last frame, and of the last one known to be synced
        self.reserve = LEAST_RESERVE
        self.size = self.folds = 0  # since the last checkpoint
        self.usable = False  # a log that does not end cleanly is not, until a checkpoint has replaced it
        self._files = files
        self._file: FileIO | None = None
        self._end = self._allocated = self._dirty_to = 0
        self._retired: list[FileIO] = []  # earlier files that are not synced yet
        self._new_file = False
        self._deferred: list[ops.LoggedOp] = []
        self._third_copies: deque[tuple[int, bytes]] = deque()
        self._times = FrameTimes()
        self._lock, self._sync_lock = threading.RLock(), threading.Lock()

    def resume(self, names: Sequence[str], end: int, logged: Iterable[ops.LoggedOp]) -> None:
        """Continues at `end` in the last of these files, whose frames hold the operations `logged`.

        A killed writer may have left any of the files unsynced.
        """
        for op in logged:
            self._times = self._times.plus(op)
        *self._retired, self._file = (FileIO(self._files.path / name, "r+") for name in names)
        self._end, self._allocated = end, self._file.seek(0, 2)
        with suppress(OSError):  # a checkpoint replaces the log then
            self._file.seek(0)
            if self._file.read(len(frames.HEADER)) != frames.HEADER:  # an older format, until now
                system.write(self._file, 0, frames.HEADER)
            self.usable = self._new_file = True

    def salvage(self, names: Sequence[str]) -> None:
        """Syncs files that cannot be appended to, so that their entries need not wait for a checkpoint."""
        with suppress(OSError):
            for name in names:
                with FileIO(self._files.path / name, "r+") as file:
                    system.sync(file)
            system.sync_directory(self._files.path)
            self.synced = self.serial

    @property
    def unsynced(self) -> bool:
        return self.synced < self.serial or bool(self._deferred)

    def append(self, transaction: Sequence[ops.LoggedOp]) -> None:
        """Appends all of the operations or none.

        On a full disk, removals may use all of the reserved space, and closing windows most of it.
        """
        spares = {ops.Unregister: 0, ops.DeleteThing: 0, ops.Close: LEAST_RESERVE // 2}
        self._append(transaction, spares.get(type(transaction[0]), self.reserve))

    def _append(self, transaction: Sequence[ops.LoggedOp], spare: int) -> None:
        with self._lock, storage_errors(self._files.path):
            if self._deferred:
                self._write(self._deferred, 0)
                self._deferred = []
            self._write(transaction, spare)

    def append_or_defer(self, op: ops.LoggedOp) -> None:
        """Appends an operation now, or else as soon as there is room.

        This is for what must not fail: positions, and the journal's records, which stay in the journal
        meanwhile.
        """
        with self._lock:
            try:
                self._append([op], 0)
            except StorageError:
                if isinstance(op, ops.Positions):
                    self._deferred = [
                        deferred for deferred in self._deferred if not _outdated_by(op, deferred)
                    ]
                self._deferred.append(op)

    def _write(self, transaction: Sequence[ops.LoggedOp], spare: int) -> None:
        pieces = [piece for op in transaction for piece in _pieces(op)]
        if not pieces:
            return
        file, at, vital, earlier_times = self._usable_file(), self._end, [], self._times
        try:
            for number, piece in enumerate(pieces, 1):
                more = number < len(pieces)
                payload = codec.encode(
                    Frame(self.serial + number, self.synced, more, piece, earlier_times.time_ranges())
                )
                earlier_times = earlier_times.plus(piece)
                if isinstance(piece, _VITAL):
                    vital.append(payload)
                at = self._put(file, at, [payload] * (1 + isinstance(piece, _VITAL)), spare)
            while self._third_copy_due(at, spare):
                at = self._put(file, at, [self._third_copies.popleft()[1]], 0)
        except BaseException:
            self._undo(file)
            raise
        self._times = earlier_times
        self._third_copies.extend((at + _THIRD_COPY_DISTANCE, payload) for payload in vital)
        self.folds += any(isinstance(op, ops.Records | ops.Extend) for op in transaction)
        self.size, self._end, self.serial = self.size + at - self._end, at, self.serial + len(pieces)

    def _third_copy_due(self, at: int, spare: int) -> bool:
        """Returns whether to write a vital frame's third copy here, a page or more from the first two."""
        due, payload = self._third_copies[0] if self._third_copies else (at, b"")
        return due < at and at + frames.OVERHEAD + len(payload) + spare <= self._allocated

    def _put(self, file: FileIO, at: int, payloads: list[bytes], spare: int) -> int:
        data = b""
        for payload in payloads:
            data += frames.frame(payload, at + len(data))
        self._allocate(file, at + len(data) + spare)
        self._dirty_to = at + len(data)
        system.write(file, at, data)
        return at + len(data)

    def _undo(self, file: FileIO) -> None:
        """Takes back the frames of a failed append, and gives back the space that it took."""
        if self._dirty_to <= self._end:
            return
        self.usable = False
        with suppress(OSError):
            self._allocated = min(self._allocated, self._end + self.reserve)
            system.truncate(file, self._allocated)
            system.write(file, self._end, bytes(min(self._dirty_to, self._allocated) - self._end))
            self.usable, self._dirty_to = True, 0

    def _usable_file(self) -> FileIO:
        if not (self.usable and self._file):
            raise StorageError(f"{self._files.path} cannot be written to: is the disk full?")
        return self._file

    def _allocate(self, file: FileIO, size: int) -> None:
        if size > self._allocated:
            try:
                system.allocate(file, self._allocated, size + _GROWTH)
                self._allocated = size + _GROWTH
            except OSError:
                system.truncate(file, self._allocated)
                system.allocate(file, self._allocated, size)
                self._allocated = size

    def set_reserve(self, reserve: int) -> None:
        """Allocates a reserve of that size, or raises."""
        with self._lock, storage_errors(self._files.path):
            self._append([], 0)
            self._allocate(self._usable_file(), self._end + reserve)
            self.reserve = reserve

    def sync(self) -> None:
        """Syncs all that has been appended. Other threads may append meanwhile."""
        with self._sync_lock, storage_errors(self._files.path):
            with self._lock:
                self._append([], 0)
                serial, retired, new_file = self.serial, list(self._retired), self._new_file
                if self.synced == serial:
                    return
                file = self._usable_file()
            try:
                for each in (*retired, file):
                    system.sync(each)
                if new_file:
                    system.sync_directory(self._files.path)
            except OSError:
                self.usable = False  # the kernel may have dropped the pages, and would not say so again
                raise
            with self._lock:
                self.synced = max(self.synced, serial)
                self._new_file, self._retired = self._file is not file, self._retired[len(retired) :]
            for each in retired:
                each.close()

    def rotate(self) -> Rotation:
        """Starts the file that follows a checkpoint of the state as it is now."""
        with self._lock, self._files.creating(name := self._files.new_name("log")) as file:
            system.allocate(file, len(frames.HEADER), len(frames.HEADER) + self.reserve)
            if self._deferred:
                self.usable = False  # the checkpoint will have them, and nothing may overtake it
            if self._file:
                self._retired.append(self._file)
                with suppress(OSError):  # the reserve moves on, even if the checkpoint then fails
                    system.truncate(self._file, self._end)
            self._file, self._end, self._new_file = file, len(frames.HEADER), True
            self._allocated, self._dirty_to = self._end + self.reserve, 0
            self._third_copies.clear()
            self._times = self._times.in_new_file()
            return Rotation(name, self.serial, self.size, self.folds, tuple(self._deferred), self.usable)

    def checkpointed(self, mark: Rotation) -> None:
        """Notes that a checkpoint is on disk, with all that was logged or deferred at that rotation."""
        with self._sync_lock, self._lock:
            for file in self._retired:
                file.close()
            self._retired = []
            self._deferred = [op for op in self._deferred if not any(op is o for o in mark.deferred)]
            self.size, self.folds = self.size - mark.size, self.folds - mark.folds
            self.synced, self.usable = max(self.synced, mark.serial), self.usable or not mark.usable

    def close(self) -> None:
        with self._sync_lock, self._lock:
            for file in filter(None, [*self._retired, self._file]):
                file.close()
            self._retired, self._file = [], None
