"""Joins the columns in which a time is written apart, such as a date, a time of day and AM or PM."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from thinghistory.formats.table import Chunk, InputTable, clean_text
from thinghistory.formats.timestamps.kinds import MIDNIGHT, is_half_column


class TimeParts:
    """For a format of the user's, the cells are joined `as_written`; otherwise into a known spelling."""

    def __init__(self, table: InputTable, names: Sequence[str], *, as_written: bool) -> None:
        self._table, self._names, self._as_written = table, names, as_written

    def __call__(self, chunk: Chunk) -> pl.Series:
        if len(self._names) == 1:
            return chunk[self._names[0]]
        parts = [clean_text(chunk[name]) for name in self._names]
        if self._as_written:
            return pl.select(pl.concat_str(parts, separator=" ")).to_series()
        if is_half_column(self._table.first[self._names[-1]]):
            return _joined(parts[:-1], self._digits[:-1]) + " " + parts[-1]
        return _joined(parts, self._digits)

    @cached_property
    def _digits(self) -> list[int]:
        """For each column of whole numbers its greatest width, and 0 for another."""
        columns = [clean_text(self._table.first[name]).drop_nulls() for name in self._names]
        whole = [cells.filter(cells.str.contains(r"^[0-9]+$")) for cells in columns]
        return [
            max(some.str.len_bytes().unique()) if len(some) * 2 > len(cells) else 0
            for some, cells in zip(whole, columns, strict=True)
        ]


def _joined(parts: list[pl.Series], digits: list[int]) -> pl.Series:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > 2 and digits[0] == 4:  # year, month and day
        day, used = parts[0] + "-" + parts[1] + "-" + parts[2], 3
    else:
        day, used = parts[0].str.replace(MIDNIGHT, ""), 1
    return day + " " + _clock(parts[used:], digits[used]) if parts[used:] else day


def _clock(parts: list[pl.Series], digits: int) -> pl.Series:
    """Returns the time of day. `digits` are those of the first part."""
    if len(parts) == 1 and digits > 2:  # 930 and 93000
        return parts[0].str.zfill(digits + digits % 2)
    if len(parts) == 1 and digits:  # the hour alone
        return parts[0].str.zfill(2) + ":00"
    padded = [part.str.zfill(2) for part in parts]
    return pl.select(pl.concat_str(padded, separator=":" if digits else " ")).to_series()
