"""A last line that its logger may not have finished: it has no line end, and is shorter than those above.

Many whole files lack the last line end too, so that alone is no sign.
"""

import re
from collections.abc import Callable, Iterator

import attrs

from thinghistory.formats.source import Block

_LINES_COMPARED = 100
_FEWEST_NUMBERS = 10  # among fewer, the last is often the shortest by chance


@attrs.frozen
class LastLine:
    """An import has it `left_out`, as a wrong value would stay beside the right one that comes later."""

    left_out: bool
    note: Callable[[str], None]

    def checked(self, blocks: Iterator[Block], separator: str) -> Iterator[Block]:
        before = b""
        for block in blocks:
            if block.unended and _looks_cut(before + block.data, separator.encode()):
                whole = block.data[: block.data.rfind(b"\n", 0, -1) + 1]
                line = block.line + whole.count(b"\n")
                remedy = ", and was left out; if it is whole, end it with a line break" * self.left_out
                self.note(f"line {line}, the last, looks half written{remedy}")
                block = Block(whole, block.line, block.done) if self.left_out else block
            if block.data:
                yield block
            before = block.data


def _looks_cut(text: bytes, separator: bytes) -> bool:
    """Whether it has fewer cells than each row of data above, or a shorter number in its last."""
    lines = text.rsplit(b"\n", _LINES_COMPARED + 2)[-_LINES_COMPARED - 2 : -1]
    *above, last = (line.split(None if separator == b" " else separator) for line in lines)
    rows = [row for row in above if any(re.match(rb'[ "]*-?[0-9]', cell) for cell in row)]
    if not rows or not re.search(rb"[0-9]", b"".join(last)):
        return False
    if len(last) < min(map(len, rows)):
        return True
    ends = [row[-1] for row in rows if len(row) == len(last)]
    cut_number = re.fullmatch(rb' *"?[-+0-9.,]+', last[-1])
    return bool(cut_number) and len(ends) >= _FEWEST_NUMBERS and len(last[-1]) < min(map(len, ends))
