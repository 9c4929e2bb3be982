"""Line protocol in a request: a large body a piece at a time, and one plain line with no fixed cost.

All that is unusual or wrong is left to the bulk parser, which alone says what is an error.
"""

import math
import re
from typing import Any

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.rows import Rows
from thinghistory.formats import line_grammar as grammar
from thinghistory.formats.epochs import LATEST_NS
from thinghistory.formats.line_protocol import PRECISIONS, parse
from thinghistory.server.bodies import MAX_CONTAINERS, MAX_VALUES, check_count

PIECE = 1 << 20  # parsing takes twenty times the room of the text

_PRINTABLE = re.compile(rb"[ !$-\[\]-~]{1,4096}")  # ASCII with no comment, quote or escape
_POINT = re.compile(grammar.POINT)
_FLAGS = dict.fromkeys(grammar.TRUE, True) | dict.fromkeys(grammar.FALSE, False)


def tables_of(body: bytes, precision: str, now_ns: int) -> list[Rows]:
    check_count(body, b"\n", MAX_CONTAINERS, "lines")
    check_count(body, b"=", MAX_VALUES, "fields and tags")
    tables, start, line = [], 0, 1
    while end := body.find(b"\n", start + PIECE) + 1:
        try:
            tables += parse(body[start:end], precision, now_ns=now_ns, first_line=line)
        except InvalidValueError:
            if body.find(b'"', start, end) < 0:
                raise
            break  # the cut may have fallen within a string
        start, line = end, line + body.count(b"\n", start, end)
    return tables + parse(body[start:], precision, now_ns=now_ns, first_line=line)


def update_in(body: bytes, precision: str) -> tuple[str, dict[str, Any], int | None] | None:
    """The thing, the values and the time, if the body is such a line."""
    line = _PRINTABLE.fullmatch(body.rstrip(b"\r\n"))
    if not (line and precision in PRECISIONS and _POINT.fullmatch(text := line[0].decode())):
        return None
    series, fields, *stamp = text.split()
    values = {name: _value(cell) for name, _, cell in (field.partition("=") for field in fields.split(","))}
    at_ns = int(stamp[0]) * PRECISIONS[precision] if stamp else None
    if None in values.values() or len(values) <= fields.count(",") or abs(at_ns or 0) > LATEST_NS:
        return None
    return grammar.sorted_series(series), values, at_ns


def _value(text: str) -> float | None:
    if text in _FLAGS:
        return _FLAGS[text]
    if text[-1] in "iu":
        return int(text[:-1]) if len(text) < 19 else None
    return number if math.isfinite(number := float(text)) else None
