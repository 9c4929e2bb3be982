"""The calls that change files or give memory back. Each platform's way stands here, and only here."""

import os
import sys
from io import FileIO
from pathlib import Path

_M_ARENA_MAX = -8


def create(path: Path) -> FileIO:
    return FileIO(path, "x+")


def write(file: FileIO, offset: int, data: bytes) -> None:
    file.seek(offset)
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def allocate(file: FileIO, offset: int, size: int) -> None:
    """Grows the file to `size`, in space that later writes can count on."""
    if sys.platform == "linux":
        os.posix_fallocate(file.fileno(), offset, size - offset)
    else:
        write(file, offset, bytes(size - offset))


def truncate(file: FileIO, size: int) -> None:
    file.truncate(size)


def sync(file: FileIO) -> None:
    if sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(file, fcntl.F_FULLFSYNC)  # fsync leaves the data in the drive's cache there
    elif sys.platform == "linux":
        os.fdatasync(file)
    else:
        os.fsync(file)


def sync_directory(path: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def rename(path: Path, target: Path) -> None:
    path.replace(target)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)


def release_memory() -> None:
    """Hands freed memory back to the system, in about a millisecond.

    glibc would keep the most that each of its arenas has ever held, and a short-lived thread may get any
    arena.
    """
    _call_glibc("malloc_trim", 0)


def keep_one_heap() -> None:
    """Limits glibc to one arena. Call it only in our own program, before it starts threads.

    `release_memory` cannot trim the top of a further arena, and each would come to keep megabytes.
    """
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def _call_glibc(name: str, *numbers: int) -> None:
    if sys.platform == "linux":
        import ctypes

        if function := getattr(ctypes.CDLL(None), name, None):  # musl may have none
            function(*map(ctypes.c_long, numbers))
