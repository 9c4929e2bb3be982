"""Idempotency keys on disk.

A checkpoint holds only the newest; the others are written once, to files that go when their keys have
expired.
"""

from typing import Any

import attrs

from thinghistory.core.idempotency import RECORD, UsedKeys, oldest_valid
from thinghistory.core.time.instants import EARLIEST
from thinghistory.disk.files import frames
from thinghistory.disk.files.directory import Files, SealedFile

_WORTH_A_FILE = 2048 * RECORD


@attrs.frozen
class KeyFile:
    """A file with two copies of the keys that were used before `end`, and since the previous file's."""

    file: SealedFile
    end: int
    size: int
    length: int  # of each copy

    def save(self) -> list[Any]:
        return [self.file.name, self.end, self.size, self.length]


def store(stored: list[KeyFile], files: Files, keys: UsedKeys, now: int) -> tuple[list[KeyFile], bytes]:
    """Writes a key file if that is worthwhile. Returns the files in use, and the keys that are in none.

    More keys may yet be used at `now` itself, so a file ends before it.
    """
    stored = [each for each in stored if each.end > oldest_valid(now)]
    start = max(oldest_valid(now), stored[-1].end if stored else EARLIEST)
    if len(records := keys.records(start, now)) < _WORTH_A_FILE:
        return stored, keys.records(start)
    with files.writing(files.new_name("keys")) as writer:
        _, length = writer.add_twice(records)
    return [*stored, KeyFile(writer.sealed, now, writer.size, length)], keys.records(now)


def load(stored: list[KeyFile], newest: bytes) -> UsedKeys:
    copies = (each.file.read_either(len(frames.HEADER), each.length, each.size) for each in stored)
    return UsedKeys.of(b"".join([*filter(None, copies), newest]))
