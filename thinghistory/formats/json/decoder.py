"""The values of a JSON or JSON Lines text, one at a time: an array is never held whole."""

import json
import re
from collections.abc import Iterator
from typing import Any

import attrs

from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.source import Source

MAX_OBJECT = 128 << 20

_BETWEEN = re.compile(r"(?:[\s,]+|(?://|```).*)*")
_OF_RECORDS = re.compile(r"\[\s*[\[{\]]")
_LOOKAHEAD = 4096
_STRETCH = 200_000

_decode = json.JSONDecoder(strict=False).raw_decode


@attrs.frozen
class Unreadable:
    """Stands for a line that is not JSON, among lines that each hold a value."""

    cause: str


class Values:
    """Iterates over (line, value). The items of an array of objects or arrays count as values."""

    def __init__(self, source: Source) -> None:
        self._pieces = source.pieces()
        self._text, self._at, self._line = "", 0, 1
        self._ended = False
        self._careful_until = 0  # a line before which values are decoded one by one
        self.done = 0.0

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        depth = 0
        while self._to_next():
            if self._text[self._at] == "]" and depth:
                depth, self._at = depth - 1, self._at + 1
            elif _OF_RECORDS.match(self._text, self._at):
                depth, self._at = depth + 1, self._at + 1
            elif lines := self._object_lines():
                yield from lines
            else:
                yield self._line, self._value()
        if depth:
            yield self._line, Unreadable("the file ends before its array does")

    def _object_lines(self) -> list[tuple[int, Any]]:
        """Decodes the next lines in one call, if each holds an object, and else returns nothing."""
        if self._line < self._careful_until:
            return []
        end = max(self._text.rfind("\n", self._at, self._at + _STRETCH), self._at)
        text, line = self._text[self._at : end], self._line
        count = text.count("\n") + 1
        self._careful_until = line + count
        if not text.startswith("{") or text.count("}\n{") != count - 1:
            return []
        try:
            objects = json.loads("[" + text.replace("\n", ",\n") + "]")
        except RecursionError, ValueError:
            return []
        if len(objects) != count:
            return []
        self._move(end)
        return list(enumerate(objects, line))

    def _to_next(self) -> bool:
        while True:
            between = _BETWEEN.match(self._text, self._at)
            assert between
            if self._ended or between.end() + _LOOKAHEAD < len(self._text):
                self._move(between.end())
                return self._at < len(self._text)
            self._read_more()

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> None:
        """Reads until the unparsed text has doubled, so that a large object is parsed only a few times."""
        pieces = [self._text[self._at :]]
        size = len(pieces[0])
        if size > MAX_OBJECT:
            raise InvalidValueError(
                f"line {self._line}: one object is larger than the limit of {MAX_OBJECT >> 20} MiB; "
                "save its rows as an array or as JSON Lines"
            )
        while not self._ended and size <= min(2 * len(pieces[0]), MAX_OBJECT):
            piece = next(self._pieces, None)
            if piece is None:
                self._ended = True
            else:
                pieces.append(piece.text)
                size, self.done = size + len(pieces[-1]), piece.done
        self._text, self._at = "".join(pieces), 0

    def _value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos + _LOOKAHEAD > len(self._text) or error.msg.startswith("Unterminated")
                if self._ended or not cut:
                    return self._unreadable(error)
                self._read_more()
            except RecursionError, ValueError:
                raise InvalidValueError(
                    f"line {self._line}: a value is too long or nested too deeply"
                ) from None
            else:
                self._move(end)
                return value

    def _unreadable(self, error: json.JSONDecodeError) -> Unreadable:
        cause = f"it is not valid JSON ({error.msg.removesuffix(' at')})"
        end = self._text.find("\n", self._at) + 1 or len(self._text)
        if self._text[end : end + 1] not in ("{", "\n", ""):
            line = self._line + self._text.count("\n", self._at, error.pos)
            raise InvalidValueError(f"line {line}: {cause}")
        self._move(end)
        return Unreadable(cause)
