"""The numbered files of a directory: making, reading and removing them, and noting their damage."""

import logging
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import attrs

from thinghistory.core.errors import StorageError
from thinghistory.disk import frames, system

logger = logging.getLogger("thinghistory")

ASIDE = "damaged"
_NAME = re.compile(r"(checkpoint|log|journal|history|backlog|unfinished)-(\d{10})")
_CACHED = 64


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
        raise StorageError(error.errno, error.strerror, error.filename or str(path)) from error


def name_of(kind: str, number: int) -> str:
    return f"{kind}-{number:010}"


def number_of(name: str) -> int:
    return int(name.rpartition("-")[2])


class Files:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: dict[str, set[int]] = {}  # offsets by file name
        self.superseded: Callable[[], bool] = lambda: False  # whether another process has moved on
        self._next = max(map(number_of, self.names()), default=0) + 1
        self._held: WeakValueDictionary[str, Sealed] = WeakValueDictionary()
        self._cache: OrderedDict[tuple[str, int], Any] = OrderedDict()
        self._lock = threading.RLock()

    def names(self, kind: str = "") -> list[str]:
        return sorted(
            p.name for p in self.path.iterdir() if _NAME.fullmatch(p.name) and p.name.startswith(kind)
        )

    def count_from(self, number: int) -> None:
        self._next = max(self._next, number)

    def new_name(self, kind: str) -> str:
        with self._lock:
            self._next += 1
            return name_of(kind, self._next - 1)

    @contextmanager
    def creating(self, name: str) -> Iterator[FileIO]:
        """A new file with its header, which is removed again if the block fails. It is left open."""
        file = system.create(self.path / name)
        try:
            system.write(file, 0, frames.HEADER)
            yield file
        except BaseException:
            file.close()
            self.remove(name)
            raise

    @contextmanager
    def writing(self, name: str) -> Iterator["Writer"]:
        """A file of frames, which is synced and closed when the block ends."""
        sealed = self.sealed(name)
        with self.creating(name) as file, file:
            yield Writer(file, sealed)
            system.sync(file)

    def sealed(self, name: str) -> "Sealed":
        with self._lock:
            return self._held.setdefault(name, Sealed(self, name))

    def in_use(self) -> set[str]:
        with self._lock:
            return set(self._held)

    def cached(self, name: str, offset: int, load: Callable[[], Any]) -> Any:
        with self._lock:
            value = self._cache.pop((name, offset), None)
        value = load() if value is None else value
        with self._lock:
            self._cache[name, offset] = value
            while len(self._cache) > _CACHED or sum(key[0][0] == "b" for key in self._cache) > 8:
                self._cache.popitem(last=False)
        return value

    def report(self, name: str, offset: int) -> None:
        with self._lock:
            if offset not in self.damage.setdefault(name, set()):
                self.damage[name].add(offset)
                logger.warning("%s", Damage(str(self.path / name), offset))

    def damages(self) -> list[Damage]:
        """What has been found in the files in use."""
        with self._lock:
            return [
                Damage(name, at) for name, offsets in sorted(self.damage.items()) for at in sorted(offsets)
            ]

    def set_aside(self) -> list[Damage]:
        names = (path.name.rpartition("@") for path in sorted((self.path / ASIDE).glob("*@*")))
        return [
            Damage(f"{ASIDE}/{name}@{offset}", int(offset)) for name, _, offset in names if offset.isdigit()
        ]

    def remove(self, name: str) -> None:
        """A damaged file is set aside instead. One that cannot go now, as on Windows while someone has it
        open, goes after a later checkpoint."""
        with suppress(OSError):
            if name in self.damage and (self.path / name).exists():
                (self.path / ASIDE).mkdir(exist_ok=True)
                system.rename(self.path / name, self.path / ASIDE / f"{name}@{min(self.damage[name])}")
                with self._lock:
                    del self.damage[name]
            else:
                system.remove(self.path / name)


@attrs.define(eq=False)
class Sealed:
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
        """The payload of a frame, or None if it is damaged."""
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


@attrs.define
class Writer:
    _file: FileIO
    sealed: Sealed
    size: int = len(frames.HEADER)

    def add(self, payload: bytes) -> tuple[int, int]:
        """Gives the frame's offset and length."""
        offset, framed = self.size, frames.frame(payload, self.size)
        system.write(self._file, offset, framed)
        self.size += len(framed)
        return offset, len(framed)
