"""Signs in a table's first rows that an option is missing. They lead to notes, and never change a result."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, islice

import polars as pl

from thinghistory.formats.timestamps.names import words
from thinghistory.formats.timestamps.zones import names_zone, unsigned_offset_in

_ROWS = 5000
_COLUMNS = 50
_FRACTION = re.compile(r"\s*[+-]?[0-9]*[.,][0-9]+(?:$|[ °%eE])")
_LABELS = "id name no nr number serial mac address addr eui uuid"
_ZONE_WORDS = {"tz", "zone", "timezone", "offset"}
_SOURCES = (
    "sensor device dev node station entity topic host site location room channel probe logger meter machine "
    "asset tag metric parameter variable field measurement property"
)


def thing_column(columns: Mapping[str, pl.Series], times: pl.Series) -> str | None:
    """Returns a column that tells things apart, in a file with a row for each sensor."""
    texts = {name: cells for name, cells in islice(columns.items(), _COLUMNS) if not cells.dtype.is_nested()}
    labels = {name: cells for name, cells in texts.items() if _may_label(cells)}
    signs = (
        name
        for name, cells in labels.items()
        if _is_so_named(name, cells) or _restarts_time(cells, times) or _takes_turns(name, texts)
    )
    return _parts_equal_times(texts, times) or next(signs, None)


def _may_label(cells: pl.Series) -> bool:
    """Returns whether a column has a few texts or whole numbers, each in several rows."""
    if len(cells) < 4 or (cells.dtype != pl.String and not cells.dtype.is_integer()):
        return False
    if any(cell is None or _FRACTION.match(str(cell)) for cell in cells.head(50).to_list()):
        return False
    return cells.head(_ROWS).n_unique() <= min(len(cells), _ROWS) // 2 and (cells != cells[0]).any()


def _is_so_named(name: str, cells: pl.Series) -> bool:
    """Returns whether a column's name says that it names things, as `sensor_id` but not `sensor` does."""
    found, labels = words(name), set(_LABELS.split())
    if not found or found - labels - set(_SOURCES.split()):
        return False
    return bool(found & labels) or _numbers(cells.head(50)).is_empty()


def _restarts_time(cells: pl.Series, times: pl.Series) -> bool:
    """Returns whether the rows are sorted by this column, and then by time."""
    back = (times.diff() < 0).arg_true()
    if not 0 < len(back) <= len(times) // 3:
        return False
    return (cells != cells.shift()).arg_true().equals(back)


def _takes_turns(name: str, columns: Mapping[str, pl.Series]) -> bool:
    """Returns whether it changes in most rows, and other numbers are far steadier for each of its values."""
    cells = columns[name].head(_ROWS // 10)
    if len(cells) < 8 or (cells != cells.shift()).sum() * 5 < len(cells) * 2:
        return False
    if not _numbers(cells).is_empty():  # a reading that follows another would pass too
        return False
    step = pl.col("number").diff().abs()
    for other in islice(columns.values(), 10):
        if len(numbers := _numbers(other.head(len(cells)))) == len(cells):
            frame = pl.DataFrame({"label": cells, "number": numbers})
            if frame.select(step.over("label").mean() * 4 < step.mean()).item():
                return True
    return False


def _numbers(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars().str.replace(",", ".", literal=True)
    elif not cells.dtype.is_numeric():
        return cells.clear()
    return cells.cast(pl.Float64, strict=False).drop_nulls()


def _parts_equal_times(columns: Mapping[str, pl.Series], times: pl.Series) -> str | None:
    step = len(times) // _ROWS + 1  # whole instants from all over: the rows may be sorted by sensor
    sampled = times.hash() % step == 0
    times = times.filter(sampled)
    if times.n_unique() * 1.5 > len(times):
        return None
    for name, every in columns.items():
        cells = every.filter(sampled)
        pairs = pl.DataFrame({"time": times, "cell": cells})
        if 1 < cells.n_unique() <= len(cells) // 2 and pairs.n_unique() > len(cells) * 0.95:
            return name
    return None


def zone(heading: str, columns: Mapping[str, pl.Series], preamble: Iterable[tuple[str, ...]]) -> str | None:
    """Returns a hint of a zone from the times' `heading`, the lines above it or a column of zones."""
    own = (cells.head(1) for name, cells in columns.items() if words(name) & _ZONE_WORDS)
    texts = (cell for cell in chain(*sorted(preamble), *own) if isinstance(cell, str))
    return unsigned_offset_in(heading) or next(filter(names_zone, texts), None)
