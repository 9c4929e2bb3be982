"""Decides whether a last line that has no line end is whole, or its logger has more to write.

A history cannot take a value back, so `import` leaves an unfinished line for the next time. Many whole files
lack the last line end too, Google Sheets' for one, and their last number may be the shortest by chance. So
it takes a writer that is seen, a part that is missing, or a further sign at the end of a buffer.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from thinghistory.formats.source import TextBlock

Row = list[str]

_LINES_COMPARED = 100
_FEWEST_NUMBERS = 10  # among fewer, the last is often the shortest by chance
_BUFFER_BYTES = 4096  # what a buffer writes out is a multiple of it
_RECENT_SECONDS = 86_400


class LastLine:
    """That of the file at `path`, which is yet to be read. Unless the file `may_grow`, it is only noted."""

    def __init__(self, path: Path, may_grow: bool, note: Callable[[str], None]) -> None:
        self._path, self._may_grow, self._note = path, may_grow, note
        self._size = path.stat().st_size

    def checked(
        self, blocks: Iterator[TextBlock], rows_of: Callable[[list[str]], list[Row]]
    ) -> Iterator[TextBlock]:
        """Yields the blocks, without a last line that is left for the next import.

        `rows_of` cuts lines, each with its line end, into cells.
        """
        before = b""
        for block in blocks:
            if block.unended:
                whole = block.data[: block.data.rfind(b"\n", 0, -1) + 1]
                lines = (before + block.data).rsplit(b"\n", _LINES_COMPARED + 2)[-_LINES_COMPARED - 2 : -1]
                *above, last = rows_of([line.decode() + "\n" for line in lines]) or [[]]
                data = [row for row in above if any(re.match(r"-?[0-9]", cell) for cell in row)]
                line = block.line + whole.count(b"\n")
                if self.leaves_out(line, cut=_lacks_a_part(last, data), short=_ends_short(last, data)):
                    block = TextBlock(whole, block.line, block.done)
            if block.data:
                yield block
            before = block.data

    def leaves_out(self, line: int, *, cut: bool, short: bool = False) -> bool:
        if self._may_grow and (doubt := "looks half written" if cut else self._sign_of_a_writer(short)):
            self._note(
                f"line {line}, the last, {doubt}, and was left out; if it is whole, end it with a line break"
            )
            return True
        if cut:
            self._note(f"line {line}, the last, looks half written")
        elif short:
            self._note(f"line {line}, the last, has no line end and ends in a short number, read as it is")
        return False

    def _sign_of_a_writer(self, short: bool) -> str | None:
        if _is_open_for_writing(self._path):
            return "is still being written"
        now = self._path.stat()  # afterwards, as the writer may just have finished
        if now.st_size != self._size:
            return "is still being written"
        writer_is_hidden = hasattr(os, "geteuid") and os.geteuid() not in (0, now.st_uid)
        suspect = short or (writer_is_hidden and time.time() - now.st_mtime < _RECENT_SECONDS)
        if suspect and now.st_size % _BUFFER_BYTES == 0:  # this shows in a copy too
            return "ends where a logger's buffer would"
        return None


def _is_open_for_writing(path: Path) -> bool:
    """Returns whether a process is writing to the file.

    Only Linux tells how a file is open. Elsewhere, any other process that has it counts.
    """
    import psutil

    name = str(path.resolve())
    return any(
        file.mode != "r" if psutil.LINUX else process.pid != os.getpid()
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if file.path == name
    )


def _lacks_a_part(last: Row, above: list[Row]) -> bool:
    """Returns whether the row lacks a closing quote, a cell that all above have, or an epoch's digits."""
    if not above or not re.search("[0-9]", "".join(last)):
        return False
    end, ends = last[-1], _ends(last, above)
    if end.endswith("\n") and end.count("\n") == 1:
        return True
    if all(any(row[len(last) :]) for row in above):
        return True
    are_epochs = len(set(map(len, ends))) == 1 and all(re.fullmatch("1[0-9]{9,}", each) for each in ends)
    return are_epochs and end.isdigit() and len(end) < len(ends[0])


def _ends_short(last: Row, above: list[Row]) -> bool:
    """Returns whether it ends in a number that is shorter, or has fewer decimals, than in each row above."""
    ends = _ends(last, above)
    if len(ends) < _FEWEST_NUMBERS or not re.fullmatch("[-+0-9.,]+", last[-1]):
        return False
    return any(size(last[-1]) < min(map(size, ends)) for size in (len, _decimals))


def _ends(last: Row, above: list[Row]) -> list[str]:
    """Returns the cells above its last one."""
    return [row[len(last) - 1] for row in above if 0 < len(last) <= len(row)]


def _decimals(number: str) -> int:
    fraction = re.search("[.,]([0-9]+)", number)
    return len(fraction[1]) if fraction else 0
