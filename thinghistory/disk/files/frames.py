"""The file header and the checksummed frame. Neither knows what a frame holds.

A frame's checksum also covers its offset in the file, so a stored value that is itself a copy of a frame is
never taken for one when a reader looks for the next frame after damage.
"""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from thinghistory.core.errors import StorageError

VERSION = 2
_MAGIC, _MARK = b"THNGHIST", b"\xd7THF"
_FRAME = struct.Struct("<4sII")
OVERHEAD = _FRAME.size


def file_header(version: int = VERSION) -> bytes:
    start = _MAGIC + struct.pack("<I", version)
    return start + struct.pack("<I", zlib.crc32(start))


HEADER = file_header()


def version_of(data: bytes) -> int | None:
    """Returns a file's format, or None if its header is not sound."""
    version = int.from_bytes(data[8:12], "little")
    return version if data.startswith(file_header(version)) else None


def refuse_newer(data: bytes, path: Path) -> None:
    if (version := version_of(data)) and version > VERSION:
        raise StorageError(
            f"{path} has format {version}, and this thinghistory reads up to {VERSION}: upgrade it"
        )


def _checksum(payload: bytes | memoryview, offset: int) -> int:
    return zlib.crc32(payload, zlib.crc32(struct.pack("<QI", offset, len(payload))))


def frame(payload: bytes, offset: int) -> bytes:
    return _FRAME.pack(_MARK, len(payload), _checksum(payload, offset)) + payload


def unframe(data: bytes, at: int, offset: int) -> memoryview | None:
    """Returns the payload of the frame at `data[at]`, which lies at `offset` in its file, if it is sound."""
    if len(data) < at + OVERHEAD:
        return None
    mark, length, checksum = _FRAME.unpack_from(data, at)
    payload = memoryview(data)[at + OVERHEAD : at + OVERHEAD + length]
    sound = mark == _MARK and len(payload) == length and _checksum(payload, offset) == checksum
    return payload if sound else None


def scan(data: bytes, start: int = len(HEADER)) -> Iterator[tuple[int, int, memoryview | None]]:
    """Yields a file's frames from `start` on, as (start, end, payload). Unsound bytes have no payload."""
    done = at = start
    while (at := data.find(_MARK, at)) >= 0:
        if (payload := unframe(data, at, at)) is None:
            at += 1
            continue
        if at > done:
            yield done, at, None
        done = at + OVERHEAD + len(payload)
        yield at, done, payload
        at = done
    if done < len(data):
        yield done, len(data), None
