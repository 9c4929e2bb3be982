"""The integrity check and the backup of a directory. Both work beside its writer."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import attrs

from thinghistory.core.errors import StorageError
from thinghistory.disk.files import system
from thinghistory.disk.files.directory import ASIDE, Damage, Files, storage_errors
from thinghistory.disk.follower import Follower, retried
from thinghistory.disk.recovery import Image, open_files, sound_frames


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
    """Returns the recorders' directories inside this one, such as the aggregators' queues."""
    inner = (path for path in sorted(directory.iterdir()) if path.is_dir() and path.name != ASIDE)
    return [path for path in inner if any(path.glob("checkpoint-*"))]


def _within(folder: str, damage: list[Damage]) -> list[Damage]:
    return [Damage(f"{folder}/{each.file}", each.offset) for each in damage]


def verify(directory: str | os.PathLike[str]) -> Verification:
    """Checks every frame of every file in use, and that the state can be rebuilt. It changes nothing."""
    checked: dict[str, list[Damage]] = {}
    with storage_errors(path := Path(directory)):
        found = retried(lambda: _verify(Follower(path), checked))
        for inner in _nested(path):
            more = verify(inner)
            found = Verification(
                found.files + more.files,
                found.samples,
                found.damage + _within(inner.name, more.damage),
                found.set_aside + _within(inner.name, more.set_aside),
            )
    return found


def _verify(follower: Follower, checked: dict[str, list[Damage]]) -> Verification:
    """Makes one attempt. `checked` has the damage of the sealed files that earlier attempts got through."""
    files, sizes, history = follower.files, follower.sealed_sizes(), follower.state.history
    for name in (name for name in sizes if name not in checked):
        data = follower.contents(name) or b""
        sound_frames(files, name, data)
        if len(data) < sizes[name]:
            files.report(name, len(data))
        checked[name] = [damage for damage in files.damages() if damage.file == name]
    damage = {*files.damages(), *(damage for name in sizes for damage in checked[name])}
    count = len(sizes) + sum(map(len, attrs.astuple(follower.image, recurse=False)))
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
        image = retried(lambda: _copy_sealed(Follower(source), copy))
        for inner in _nested(source):
            backup(inner, copy / inner.name)
        _copy_store(source, copy)
        changing = image.journals | image.logs | image.checkpoint  # the copy opens only with the last
        for name, data in changing.items():
            _save(copy / name, data)
        system.sync_directory(copy)


def _copy_sealed(follower: Follower, copy: Path) -> Image:
    """Copies the sealed files that are still missing; the newest first, since the writer may merge them."""
    copy.mkdir(parents=True, exist_ok=True)
    names = list(follower.sealed_sizes())
    for name in reversed(names):
        if not (copy / name).exists() and (data := follower.contents(name)) is not None:
            _save(copy / name, data)
    for name in set(Files(copy).names()) - set(names):
        system.remove(copy / name)
    return follower.image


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
