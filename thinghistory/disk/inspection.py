"""Reading a directory beside its writer: the state, the integrity check and the backup."""

import os
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import attrs

from thinghistory.core.errors import StorageError
from thinghistory.disk import system
from thinghistory.disk.backlog import Stowed
from thinghistory.disk.files import ASIDE, Damage, Files, VanishedError, storage_errors
from thinghistory.disk.recovery import ATTEMPTS, Image, Recovered, open_files, recover, sound_frames
from thinghistory.disk.segments import Segment

T = TypeVar("T")

_PINNED = 32  # the newest segments, which the writer may merge at any moment
_CLOCK_GRAIN = 2 * 10**9  # of a file's time of change; FAT has the coarsest


class Reading:
    """The state of a directory at one moment."""

    def __init__(self, path: Path) -> None:
        with storage_errors(path):
            self.files = files = open_files(path)
            self._signature = self._sign()
            self.image = Image.of(files)
            checkpoint = list(self.image.checkpoint)
            files.superseded = lambda: files.names("checkpoint")[-1:] != checkpoint
            self.found: Recovered = recover(files, self.image)
        for segment in self.found.state.history.stored[-_PINNED:]:
            if isinstance(segment, Segment):
                segment.file.pin()

    def _sign(self) -> list[object]:
        """A mapped file's time of change is not kept up, and a recent one may hide a further change."""
        signature: list[object] = list(self.files.names("checkpoint"))
        for path in (
            self.files.path / name for kind in ("journal", "log") for name in self.files.names(kind)
        ):
            with suppress(FileNotFoundError):
                changed = path.stat().st_mtime_ns
                settled = path.name.startswith("log") and time.time_ns() - changed > _CLOCK_GRAIN
                signature += path.name, changed, settled or zlib.crc32(path.read_bytes())
        return signature

    def outdated(self) -> bool:
        with storage_errors(self.files.path):
            return self._sign() != self._signature

    def sealed_sizes(self) -> dict[str, int]:
        """The files in use that are written once, by name, with the least size that each must have."""
        state = self.found.state
        rings = (registration.ring for registration in state.registry.registrations.values())
        sources = (parcel.source for ring in rings for parcel in ring.parcels)
        ends = [
            (source.name, source.offset + source.length) for source in sources if isinstance(source, Stowed)
        ]
        ends += [(part.file.name, part.nbytes) for part in state.history.stored if isinstance(part, Segment)]
        ends += [(each.file.name, each.size) for each in self.found.key_files]
        return dict(sorted(ends))

    def contents(self, name: str) -> bytes | None:
        try:
            return (self.files.path / name).read_bytes()
        except FileNotFoundError:
            if self.files.superseded():
                raise VanishedError(
                    f"{self.files.path} keeps changing while it is being read: try again"
                ) from None
            return None


def retried(attempt: Callable[[], T]) -> T:
    for _ in range(ATTEMPTS - 1):
        with suppress(VanishedError):
            return attempt()
    return attempt()


@attrs.frozen
class Verification:
    """What `verify` found. `set_aside` lists the damaged files that have been moved out of use."""

    files: int
    samples: int
    damage: list[Damage]
    set_aside: list[Damage]

    @property
    def ok(self) -> bool:
        return not self.damage


def _nested(directory: Path) -> list[Path]:
    """The recorders' directories inside this one, such as the aggregators' queues."""
    inner = (path for path in sorted(directory.iterdir()) if path.is_dir() and path.name != ASIDE)
    return [path for path in inner if any(path.glob("checkpoint-*"))]


def _within(folder: str, damage: list[Damage]) -> list[Damage]:
    return [Damage(f"{folder}/{each.file}", each.offset) for each in damage]


def verify(directory: str | os.PathLike[str]) -> Verification:
    """Checks every frame of every file in use, and that the state can be rebuilt. It changes nothing."""
    checked: dict[str, list[Damage]] = {}
    with storage_errors(path := Path(directory)):
        found = retried(lambda: _verify(Reading(path), checked))
        for inner in _nested(path):
            more = verify(inner)
            found = Verification(
                found.files + more.files,
                found.samples,
                found.damage + _within(inner.name, more.damage),
                found.set_aside + _within(inner.name, more.set_aside),
            )
    return found


def _verify(reading: Reading, checked: dict[str, list[Damage]]) -> Verification:
    """`checked` has the sealed files that an earlier attempt got through."""
    files, sizes, history = reading.files, reading.sealed_sizes(), reading.found.state.history
    for name in (name for name in sizes if name not in checked):
        data = reading.contents(name) or b""
        sound_frames(files, name, data)
        if len(data) < sizes[name]:
            files.report(name, len(data))
        checked[name] = [damage for damage in files.damages() if damage.file == name]
    damage = {*files.damages(), *(damage for name in sizes for damage in checked[name])}
    count = len(sizes) + sum(map(len, attrs.astuple(reading.image, recurse=False)))
    samples = sum(part.samples for part in history.parts)
    return Verification(count, samples, sorted(damage, key=attrs.astuple), files.set_aside())


def backup(directory: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Copies a recorder's directory, as it was at one moment, into a new or empty one, while it records.

    Entries flow from the recorder to the queues and the SQL store. Those are copied after it, so that they
    have every entry that it shows as cleared.
    """
    source, copy = Path(directory), Path(target)
    open_files(source)
    if copy.exists() and (not copy.is_dir() or any(copy.iterdir())):
        raise StorageError(f"{copy} is in use: a backup needs a new or empty directory")
    if source.resolve() in copy.resolve().parents:
        raise StorageError(f"{copy} lies inside {source}: put the backup elsewhere")
    with storage_errors(copy):
        image = retried(lambda: _copy_sealed(Reading(source), copy))
        for inner in _nested(source):
            backup(inner, copy / inner.name)
        _copy_store(source, copy)
        changing = image.journals | image.logs | image.checkpoint  # the copy opens only with the last
        for name, data in changing.items():
            _save(copy / name, data)
        system.sync_directory(copy)


def _copy_sealed(reading: Reading, copy: Path) -> Image:
    """The newest first, since the writer may merge them. An earlier attempt's copies count."""
    copy.mkdir(parents=True, exist_ok=True)
    names = list(reading.sealed_sizes())
    for name in reversed(names):
        if not (copy / name).exists() and (data := reading.contents(name)) is not None:
            _save(copy / name, data)
    for name in set(Files(copy).names()) - set(names):
        system.remove(copy / name)
    return reading.image


def _copy_store(source: Path, copy: Path) -> None:
    import sqlite3

    if (source / "own-stores").exists():
        shutil.copytree(source / "own-stores", copy / "own-stores")
    for path in source.glob("*.sqlite"):
        try:
            with closing(sqlite3.connect(path)) as old, closing(sqlite3.connect(copy / path.name)) as new:
                old.backup(new)
        except sqlite3.Error as error:
            raise StorageError(f"{path} cannot be copied: {error}") from error


def _save(path: Path, data: bytes) -> None:
    with system.create(path) as file:
        system.write(file, 0, data)
        system.sync(file)
