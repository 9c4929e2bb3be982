"""Whether a last line that has no line end is whole, or its logger has more to write.

A history cannot take a value back, so `import` leaves a doubtful line for the next time. Many whole files
lack the last line end too, Google Sheets' for one, so that alone is no doubt.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from thinghistory.formats.source import Block

_LINES_COMPARED = 100
_FEWEST_NUMBERS = 10  # among fewer, the last is often the shortest by chance
_SECTOR_BYTES = 512  # what a buffer writes out is a multiple of it
_RECENT_SECONDS = 86_400


class LastLine:
    """That of the file at `path`, which is yet to be read. Unless the file `may_grow`, it is only noted."""

    def __init__(self, path: Path, may_grow: bool, note: Callable[[str], None]) -> None:
        self._path, self._may_grow, self._note = path, may_grow, note
        self._size = path.stat().st_size

    def checked(self, blocks: Iterator[Block], separator: str) -> Iterator[Block]:
        before = b""
        for block in blocks:
            if block.unended:
                whole = block.data[: block.data.rfind(b"\n", 0, -1) + 1]
                cut = _looks_cut(before + block.data, separator.encode())
                if self.leaves_out(block.line + whole.count(b"\n"), looks_cut=cut):
                    block = Block(whole, block.line, block.done)
            if block.data:
                yield block
            before = block.data

    def leaves_out(self, line: int, *, looks_cut: bool) -> bool:
        if not self._may_grow:
            if looks_cut:
                self._note(f"line {line}, the last, looks half written")
            return False
        if doubt := "looks half written" if looks_cut else self._sign_of_a_writer():
            self._note(
                f"line {line}, the last, {doubt}, and was left out; if it is whole, end it with a line break"
            )
        return bool(doubt)

    def _sign_of_a_writer(self) -> str | None:
        if _is_open_for_writing(self._path):
            return "is still being written"
        now = self._path.stat()  # afterwards, as the writer may just have finished
        if now.st_size != self._size:
            return "is still being written"
        if now.st_size % _SECTOR_BYTES == 0:  # this shows in a copy too
            return "ends where a logger's buffer would"
        writer_is_hidden = hasattr(os, "geteuid") and os.geteuid() not in (0, now.st_uid)
        if writer_is_hidden and time.time() - now.st_mtime < _RECENT_SECONDS:
            return "may still be written by another user's program"
        return None


def _is_open_for_writing(path: Path) -> bool:
    """Only Linux tells how a file is open. Elsewhere, any other process that has it counts."""
    import psutil

    name = str(path.resolve())
    return any(
        file.mode != "r" if psutil.LINUX else process.pid != os.getpid()
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if file.path == name
    )


def _looks_cut(text: bytes, separator: bytes) -> bool:
    """Whether it has fewer cells than each row of data above, or ends in a shorter number than they do."""
    lines = text.rsplit(b"\n", _LINES_COMPARED + 2)[-_LINES_COMPARED - 2 : -1]
    *above, last = (line.split(None if separator == b" " else separator) for line in lines)
    rows = [row for row in above if any(re.match(rb'[ "]*-?[0-9]', cell) for cell in row)]
    if not rows or not re.search(rb"[0-9]", b"".join(last)):
        return False
    if len(last) < min(map(len, rows)):
        return True
    end, ends = last[-1], [row[-1] for row in rows if len(row) == len(last)]
    if len(ends) < _FEWEST_NUMBERS or not re.fullmatch(rb' *"?[-+0-9.,]+', end):
        return False
    return any(size(end) < min(map(size, ends)) for size in (len, _decimals))


def _decimals(number: bytes) -> int:
    fraction = re.search(rb"[.,]([0-9]+)", number)
    return len(fraction[1]) if fraction else 0
