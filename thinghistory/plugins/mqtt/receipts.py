"""Tells a message that the broker sends again from a new one with the same payload.

A broker repeats what was not acknowledged, with the DUP flag and the same packet id. But a flagged message
may never have got here, and an id is free for another once it is acknowledged. So a *receipt*, made after
a message is recorded, holds only while its id cannot have been used again. In doubt, a message is new.

Receipts lie in a mapped file, as the journal's records do: both outlive a kill with no sync. A power cut may
take the records and leave the receipts, so none holds after the machine has restarted.
"""

import ctypes
import mmap
from hashlib import blake2b
from pathlib import Path

import psutil

REMEMBERED = 4096  # of the 65,535 ids
_CONVINCING = 3  # rounds of acknowledgements: a broker that takes freed ids again has done so by then
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class _Book(ctypes.Structure):
    """A *position* is a packet id that does not wrap around."""

    _fields_ = (
        ("boot", ctypes.c_uint64),
        ("last_id", ctypes.c_uint64),  # no message has the id 0
        ("position", ctypes.c_uint64),  # of the last message
        ("acknowledged", ctypes.c_uint64),  # up to this position
        ("rounds", ctypes.c_uint64),  # of acknowledgements
        ("doubted", ctypes.c_uint64),  # up to this position, since the ids have gone back
        ("marks", ctypes.c_uint64 * REMEMBERED),  # by id
        ("positions", ctypes.c_uint64 * REMEMBERED),
    )


class Receipts:
    def __init__(self, path: Path | None) -> None:
        self._path, self._book = path, _Book()

    def open(self) -> None:
        """Maps the file. The constructor does not, so that a full disk cannot stop the service's start."""
        if self._path:
            self._book = _Book.from_buffer(_mapped(self._path))
        if self._book.boot != (boot := _mark(0, "", _boot())):
            self.forget()
            self._book.boot = boot

    def forget(self) -> None:
        """Forgets all receipts, since a new session's ids say nothing about the last one's."""
        book = self._book
        book.position += REMEMBERED
        book.acknowledged, book.rounds, book.last_id = book.position, 0, 0

    def add(self, id: int, topic: str, payload: bytes) -> None:
        book, slot = self._book, id % REMEMBERED
        step = (id - book.last_id) % 65_536 if book.last_id else 1
        if not 0 < step < REMEMBERED:
            book.doubted, step = book.position + REMEMBERED, 1
        book.last_id, book.position = id, book.position + step
        book.marks[slot], book.positions[slot] = _mark(id, topic, payload), book.position

    def acknowledging(self) -> None:
        """Comes before any acknowledgement is sent."""
        book = self._book
        if book.acknowledged < book.position:
            book.acknowledged, book.rounds = book.position, book.rounds + 1

    def has(self, id: int, topic: str, payload: bytes) -> bool:
        """Returns whether a message has been recorded.

        If the broker counts its ids upward, that covers acknowledged ones too.
        """
        book, slot = self._book, id % REMEMBERED
        position = book.positions[slot]
        if book.marks[slot] != _mark(id, topic, payload) or position <= book.position - REMEMBERED:
            return False
        counts_upward = book.rounds > _CONVINCING and position > book.doubted
        return bool(position > book.acknowledged or counts_upward)


def _mapped(path: Path) -> mmap.mmap:
    """Writes the file out and then maps it, so that a full disk raises here and not as SIGBUS later."""
    size = ctypes.sizeof(_Book)
    if not path.exists() or path.stat().st_size != size:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(size))
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), size)


def _boot() -> bytes:
    """Returns an id of this boot. On Linux that is not the boot time, which a Raspberry Pi may repeat."""
    return _BOOT_ID.read_bytes() if psutil.LINUX else str(psutil.boot_time()).encode()


def _mark(id: int, topic: str, payload: bytes) -> int:
    return int.from_bytes(blake2b(f"{id} {topic}\0".encode() + payload, digest_size=8).digest())
