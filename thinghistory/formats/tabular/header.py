"""Finds the header among the first rows of a sheet or a text: titles may be above it, and units below.

The data starts where rows start to hold times, and the header is the row above that names the most columns.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

import attrs

from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.table import check_width, distinct_names
from thinghistory.formats.timestamps.names import is_time_name, may_be_temperature, timeliness
from thinghistory.formats.timestamps.spellings import shape_of, tidy_one
from thinghistory.formats.units import IN_ROW, row_of_units

SAMPLE_ROWS = 1000

Row = Sequence[str]

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,:]*(?:[eE][+-]?\d+)?")
_FAILED_READING = re.compile(r"nan|null|-?inf|err(?:or)?|unavailable|#+|#[A-Z/0]+[!?]|#N/A", re.I)
_NUMBERED = re.compile(r"#\d{1,6}(?![\d/.:-])")
_ANNOTATIONS = ("#group", "#datatype", "#default")  # InfluxDB's
_DATA_ROWS_JUDGED = 60


@attrs.frozen
class HeaderLayout:
    """`start` is the index of the first data row. The other fields are those of an `InputTable`."""

    start: int
    names: list[str]
    subheadings: dict[str, str]
    units: dict[str, str]
    preamble: frozenset[tuple[str, ...]]
    index: str | None


class Marks(NamedTuple):
    column: int
    rows: list[int]


@lru_cache(maxsize=4096)
def is_time(cell: str) -> bool:
    if not 6 < len(cell) < 80 or re.fullmatch(r"[+-]?\d{1,7}(?:[.,]\d*)?", cell):
        return False
    return bool(re.fullmatch(r"\d{10,19}(?:[.,]\d+)?", cell) or shape_of(tidy_one(cell)))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_comment(cell: str) -> bool:
    """Returns whether a row's first cell makes it a comment. `#N/A` and a name like `#1` do not."""
    if not cell.startswith("#") or _NUMBERED.match(cell):
        return False
    return cell in ("#", "##") or not _FAILED_READING.fullmatch(cell)


def marked_rows(rows: Sequence[Row], is_mark: Callable[[str], bool]) -> Marks:
    """Returns the column in which `is_mark` holds most often, and the first rows where it does."""
    marks = (
        (number, columns)
        for number, row in enumerate(rows)
        if len(row) > 1 and not (is_comment(row[0]) and not is_mark(row[0]))
        if (columns := [column for column, cell in enumerate(row) if is_mark(cell)])
    )
    found = list(islice(marks, _DATA_ROWS_JUDGED))
    if not found:
        return Marks(0, [])
    counts = Counter(column for _, columns in found for column in columns)
    column = min(counts, key=lambda each: (-counts[each], each not in found[-1][1], each))
    return Marks(column, [number for number, columns in found if column in columns])


def find_layout(rows: Sequence[Row]) -> HeaderLayout:
    """Finds the header and the first data row among the first `rows`, whose cells are stripped."""
    check_width(max(map(len, rows), default=0))
    column, marked = marked_rows(rows, is_time)
    if len(marked) == 1 and _times_run_across(rows[marked[0] :], column):
        raise InvalidValueError("its times run across a row; transpose it, so that each row has a time")
    numbered = marked_rows(rows, is_number)
    if len(marked) * 10 < len(numbered.rows):  # a date in a title, above times that are spelled another way
        column, marked = numbered
    if not marked:
        raise InvalidValueError("it has no data rows: none has a time and a value")
    marked = _without_titles(rows, marked, column)
    data = [rows[number] for number in marked]
    used = {position for row in data for position, cell in enumerate(row) if cell}
    header = _header_row(rows[: marked[0]], used, column)
    names = [""] * max(map(len, data)) if header is None else _aligned(rows[header], data, column)
    if header and names[:2] == ["Date", "Time"]:
        names = _with_upper_words(names, rows[header - 1])
    between = range(0 if header is None else header + 1, marked[0])
    start = next((number for number in between if _is_data(rows[number], data[0], column)), marked[0])
    distinct = distinct_names(names)
    below = rows[start if header is None else header + 1 : start]
    return HeaderLayout(
        start,
        distinct,
        {name: " ".join(row[at] for row in below if at < len(row)) for at, name in enumerate(distinct)},
        dict(zip(distinct, row_of_units(below), strict=False)),
        frozenset(tuple(filter(None, row)) for row in rows[:start]),
        distinct[min(used)] if header is not None and names[min(used)] in ("", "Unnamed: 0") else None,
    )


def _times_run_across(rows: Sequence[Row], column: int) -> bool:
    """Returns whether the first of `rows` has times from `column` on, each above a number."""
    times, below = rows[0][column:], rows[1][column:] if len(rows) > 1 else []
    return len(times) == len(below) > 1 and all(map(is_time, times)) and all(map(is_number, below))


def _with_upper_words(names: list[str], upper: Row) -> list[str]:
    """Davis WeatherLink spreads each name over two rows: `Hi` above `Temp`."""
    filled = [cell for cell in upper if cell]
    if len(upper) != len(names) or any(upper[:2]) or len(filled) < 3 or any(map(IN_ROW.fullmatch, filled)):
        return names
    return [f"{first} {second}" for first, second in zip(upper, names, strict=True)]


def _without_titles(rows: Sequence[Row], marked: list[int], column: int) -> list[int]:
    """Drops marked rows such as `Exported,2024-05-01`: after them comes a better header than any before."""
    best = max((_merit(row, column) for row in rows[: marked[0]]), default=(0, 0))
    start = 0
    for place, (before, number) in enumerate(pairwise(marked[:20]), 1):
        merit = max((_merit(row, column) for row in rows[before + 1 : number]), default=(0, 0))
        if merit > best:
            best, start = merit, place
    return marked[start:]


def _merit(row: Row, column: int) -> tuple[int, int]:
    """Scores how much a row looks like a header: all words, with a name for the time."""
    filled = [cell for cell in row if cell]
    if len(filled) < 2 or column >= len(row) or any(is_number(cell) or is_time(cell) for cell in filled):
        return 0, 0
    return max(map(timeliness, row[max(column - 1, 0) : column + 1])), len(filled)


def _header_row(above: Sequence[Row], used: set[int], column: int) -> int | None:
    """Returns the number of the header's row, if there is one.

    `used` are the columns that have data, and `column` is that of the times.
    """
    candidates = (number for number, row in enumerate(above) if _may_be_header(row, above, used, column))
    return max(candidates, key=lambda number: _rank(above[number], number, used, column), default=None)


def _may_be_header(row: Row, above: Sequence[Row], used: set[int], column: int) -> bool:
    if not any(row) or len(row) < min(max(used), 2) or row[0] in _ANNOTATIONS:
        return False
    if len(row) == 1:  # one name is R's header of two columns
        return not _names_time(row[0]) and row is above[-1]
    return any(map(timeliness, row)) or not _cell(row, column)[:1].isdigit()


def _rank(row: Row, number: int, used: set[int], column: int) -> tuple[int, ...]:
    """Returns the signs that row `number` is the header, from the strongest to the weakest."""
    names = [cell for at, cell in enumerate(row) if at in used and at != column and cell]
    names_time = is_time_name(_cell(row, column))
    units = 0 if names_time else sum(bool(IN_ROW.fullmatch(cell)) for cell in row)
    one_short = len(row) == max(used) and any(map(timeliness, row))  # as R writes it
    return (
        len(names) * 2 >= len(used) - 1,  # it names half of the columns
        units * 2 < max(len(names), 1),  # it is no row of units
        names_time,
        len(names) + one_short,
        timeliness(_cell(row, column)),
        -sum(is_number(cell) or is_time(cell) for cell in names),
        -units,
        -number if names_time else number,  # a row below a header has remarks, and one above it titles
    )


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _aligned(header: Row, data: Sequence[Row], column: int) -> list[str]:
    """Returns the names by column. R writes none above its first column, so that its header is one short."""
    names = [header[0].lstrip("# ") or header[0], *header[1:]]
    if max(map(len, data)) != len(names) + 1:
        return names
    if not any(any(row[len(names) :]) for row in data):  # a separator ends each row
        return [*names, ""]
    shifted = ["", *names]
    if column > 0:
        unnamed_first = timeliness(shifted[column]) >= timeliness([*names, ""][column])
    else:  # row names that are times, or spaces that part a date from its time of day
        unnamed_first = not _names_time(names[0]) or all(":" in row[1] for row in data)
    return shifted if unnamed_first and all(len(row) == len(shifted) for row in data) else names


def _names_time(name: str) -> bool:
    return bool(timeliness(name)) and not may_be_temperature(name)


def _is_data(row: Row, model: Row, column: int) -> bool:
    """Returns whether a row above the first readable time is like `model`, and so no row of units."""
    if len(row) == len(model) and is_time(row[column]):  # it starts like a comment, as a thing's name may
        return True
    pairs = [pair for at, pair in enumerate(zip(row, model, strict=False)) if at != column and all(pair)]
    if not pairs or is_comment(row[0]):
        return False
    alike = any(cell == like or _FAILED_READING.fullmatch(cell) for cell, like in pairs)
    if alike and not any(IN_ROW.fullmatch(cell) for cell in row):
        return True
    if numeric := [is_number(cell) for cell, like in pairs if is_number(like)]:
        return sum(numeric) * 2 > len(numeric)
    return not any(is_number(like) for like in model) and not any(IN_ROW.fullmatch(cell) for cell in row)
