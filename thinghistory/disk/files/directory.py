"""The numbered files of a directory: making, reading and removing them, and noting their damage."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedReader, FileIO
from pathlib import Path
from weakref import WeakValueDictionary

import attrs

from thinghistory.core.errors import StorageError
from thinghistory.disk.files import frames, system
from thinghistory.disk.files.cache import Cache

logger = logging.getLogger("thinghistory")

ASIDE = "damaged"
_NAME = re.compile(r"(checkpoint|log|journal|history|backlog|keys|unfinished)-(\d{10})")
_DISK_PAGE = 4096
_CACHED_BYTES = 1 << 24


class VanishedError(StorageError):
    """The writer removed a file that a reader in another process was about to read."""


@attrs.frozen
class Damage:
    file: str
    offset: int

    def __str__(self) -> str:
        return f"{self.file} is damaged at offset {self.offset}"


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(error.errno, error.strerror, str(error.filename or path)) from error


def name_of(kind: str, number: int) -> str:
    return f"{kind}-{number:010}"


def kind_of(name: str) -> str:
    return name.partition("-")[0]


def number_of(name: str) -> int:
    return int(name.rpartition("-")[2])


class Files:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: dict[str, set[int]] = {}  # offsets by file name
        self.superseded: Callable[[], bool] = lambda: False  # whether another process has moved on
        self.indexes, self.entries = Cache(_CACHED_BYTES), Cache(_CACHED_BYTES)
        self._next = max(map(number_of, self.names()), default=0) + 1
        self._held: WeakValueDictionary[str, SealedFile] = WeakValueDictionary()
        self._lock = threading.RLock()

    def names(self, kind: str | tuple[str, ...] = "") -> list[str]:
        names = os.listdir(self.path)  # thrice as quick, among years of segments
        return sorted(name for name in names if name.startswith(kind) and _NAME.fullmatch(name))

    def count_from(self, number: int) -> None:
        self._next = max(self._next, number)

    def new_name(self, kind: str) -> str:
        with self._lock:
            self._next += 1
            return name_of(kind, self._next - 1)

    @contextmanager
    def creating(self, name: str) -> Iterator[FileIO]:
        """Yields a new file with its header, and leaves it open. If the block fails, the file is removed."""
        file = system.create(self.path / name)
        try:
            system.write(file, 0, frames.HEADER)
            yield file
        except BaseException:
            file.close()
            self.remove(name)
            raise

    @contextmanager
    def writing(self, name: str) -> Iterator[FrameWriter]:
        """Yields a writer of frames to a new file, which is synced and closed when the block ends."""
        sealed = self.sealed(name)
        with self.creating(name) as file, file:
            yield FrameWriter(file, sealed)
            system.sync(file)

    def sealed(self, name: str) -> SealedFile:
        with self._lock:
            return self._held.setdefault(name, SealedFile(self, name))

    def in_use(self) -> set[str]:
        with self._lock:
            return set(self._held)

    def report(self, name: str, offset: int) -> None:
        with self._lock:
            if offset not in self.damage.setdefault(name, set()):
                self.damage[name].add(offset)
                logger.warning("%s", Damage(str(self.path / name), offset))

    def damages(self) -> list[Damage]:
        """Returns the damage that has been found in the files in use."""
        with self._lock:
            return [Damage(name, at) for name in sorted(self.damage) for at in sorted(self.damage[name])]

    def set_aside(self) -> list[Damage]:
        offsets = {path.name: path.name.rpartition("@")[2] for path in (self.path / ASIDE).glob("*@*")}
        return [Damage(f"{ASIDE}/{name}", int(at)) for name, at in sorted(offsets.items()) if at.isdigit()]

    def all_damage(self) -> list[Damage]:
        return [*self.damages(), *self.set_aside()]

    def remove(self, name: str) -> None:
        """Removes a file, or sets it aside if it is damaged.

        One that cannot go now, as on Windows while it is open, goes after a later checkpoint.
        """
        self.indexes.forget(name)
        self.entries.forget(name)
        with suppress(OSError):
            if name in self.damage and (self.path / name).exists():
                (self.path / ASIDE).mkdir(exist_ok=True)
                system.rename(self.path / name, self.path / ASIDE / f"{name}@{min(self.damage[name])}")
                with self._lock:
                    del self.damage[name]
            else:
                system.remove(self.path / name)


@attrs.define(eq=False)
class SealedFile:
    """A file that is written once. It is not removed while this object lives."""

    files: Files
    name: str
    _pinned: BufferedReader | None = None
    _lock: threading.Lock = attrs.Factory(threading.Lock)

    def pin(self) -> None:
        """Keeps the file readable even if another process removes it."""
        with suppress(FileNotFoundError):
            self._pinned = self._pinned or (self.files.path / self.name).open("rb")

    def __del__(self) -> None:
        if self._pinned:
            self._pinned.close()

    def read(self, offset: int, length: int) -> memoryview | None:
        """Returns the payload of a frame, or None if it is damaged."""
        path = self.files.path / self.name
        with storage_errors(path), self._lock:
            try:
                opened = nullcontext(self._pinned) if self._pinned else path.open("rb")
            except FileNotFoundError:
                if self.files.superseded():
                    raise VanishedError(f"{path} was replaced while it was being read: try again") from None
                self.files.report(self.name, 0)
                return None
            with opened as reader:
                reader.seek(offset)
                payload = frames.unframe(reader.read(length), 0, offset)
        if payload is None:
            self.files.report(self.name, offset)
        return payload

    def read_either(self, offset: int, length: int, size: int) -> memoryview | None:
        """Returns what `add_twice` wrote at the end of a file, unless both copies are damaged."""
        return self.read(offset, length) or self.read(size - length, length)


@attrs.define
class FrameWriter:
    _file: FileIO
    sealed: SealedFile
    size: int = len(frames.HEADER)

    def add(self, payload: bytes) -> tuple[int, int]:
        """Appends a frame, and returns its offset and length."""
        offset, framed = self.size, frames.frame(payload, self.size)
        system.write(self._file, offset, framed)
        self.size += len(framed)
        return offset, len(framed)

    def add_twice(self, payload: bytes) -> tuple[int, int]:
        """Appends two copies, on different disk pages, and returns the first one's offset and length."""
        first = self.add(payload)
        self.add(bytes(-(self.size + frames.OVERHEAD) % _DISK_PAGE))
        self.add(payload)
        return first
