"""Handles a row that cannot be read: it fails the file, or with `--skip-bad-rows` it is counted."""

from collections.abc import Callable

import attrs
import polars as pl

from thinghistory.core.errors import InvalidValueError


@attrs.define
class BadRows:
    _skip: bool
    place: str = "line"
    _count: int = 0
    _first: str = ""

    def __call__(self, lines: pl.Series | list[int], cause: str) -> None:
        """Refuses or counts bad rows. `cause` is that of the first of `lines`."""
        message = f"{self.place} {lines[0]}: {cause}"
        if not self._skip:
            raise InvalidValueError(f"{message}; --skip-bad-rows leaves such rows out")
        self._count += len(lines)
        self._first = self._first or message

    def write_note(self, note: Callable[[str], None]) -> None:
        if self._count:
            rows = "row" if self._count == 1 else "rows"
            note(f"left out {self._count:,} bad {rows}, such as {self._first}")
