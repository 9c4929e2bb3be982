"""Turns columns of entries into the frames of pandas, Arrow and Polars, and makes them wide."""

from collections.abc import Callable
from datetime import UTC, tzinfo
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from thinghistory.core.columnar.arrays import Array, arrange, changes, edges_of, endings, ranks
from thinghistory.core.entries.keys import spread_over
from thinghistory.core.messages import needs_extra

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

type Columns = dict[str, Array]


def widened(times: Array, things: Array, names: list[str], keyed: Columns) -> Columns:
    """Returns `time`, and a column `thing.key` for each key that a thing has. A later entry wins.

    Each entry has a time, and its thing as a position in `names`. Text among numbers is masked.
    """
    instants, rows = ranks(times)
    found: dict[tuple[str, int], tuple[str, Array]] = {}
    for place, (key, column) in enumerate(keyed.items()):
        entries = np.flatnonzero(~np.ma.getmaskarray(column))
        entries = entries[arrange(things[entries], rows[entries])]
        entries, data = entries[endings(things[entries], rows[entries])], np.ma.getdata(column)
        for own in np.split(entries, edges_of(changes(things[entries]))[1:-1]):
            own, cells = _without_text(own, data[own]) if data.dtype == object else (own, data[own])
            found[names[things[own[0]]], place] = key, spread_over(cells, rows[own], len(instants))
    columns = {"time": instants.view("datetime64[ns]")}
    for (thing, _), (key, column) in sorted(found.items(), key=lambda item: item[0]):
        columns[f"[{thing}].{key}" if "." in thing or thing.startswith("[") else f"{thing}.{key}"] = column
    return columns


def _without_text(rows: Array, cells: Array) -> tuple[Array, Array]:
    """Keeps just the numbers of objects that have any, in a numeric dtype."""
    numeric = np.fromiter((isinstance(cell, int | float) for cell in cells), bool, len(cells))
    return (rows[numeric], np.array(cells[numeric].tolist())) if numeric.any() else (rows, cells)


def to_pandas(columns: Columns, zone: tzinfo) -> pandas.DataFrame:
    with needs_extra("frames", "to_pandas"):
        import pandas

    def series(column: Array) -> Any:
        if column.dtype.kind == "M":
            return pandas.DatetimeIndex(column).tz_localize(UTC).tz_convert(zone)
        if not np.ma.isMaskedArray(column) or column.dtype.kind not in "iub":
            return column
        nullable = pandas.arrays.BooleanArray if column.dtype.kind == "b" else pandas.arrays.IntegerArray
        return nullable(np.asarray(column), np.ma.getmaskarray(column))

    return pandas.DataFrame({key: series(column) for key, column in columns.items()})


def _of_one_type(column: Array, plain: Callable[[Any], Any]) -> list[Any]:
    """Returns objects as they are if one type holds them exactly, and else as JSON text."""
    items: list[Any] = column.tolist()
    types = set(map(type, items)) - {type(None)}
    if types in ({str}, {bytes}, {bool}) or types <= {float}:
        return items
    if types <= {int, float}:
        ints = [each for each in items if type(each) is int]
        if types == {int} and max(ints) < 1 << 63:
            return items
        if types != {int} and max(map(abs, ints)) <= 1 << 53:
            return [each if each is None else float(each) for each in items]
    return [None if each is None else orjson.dumps(plain(each)).decode() for each in items]


def to_arrow(columns: Columns, zone: tzinfo, plain: Callable[[Any], Any]) -> pyarrow.Table:
    with needs_extra("frames", "to_arrow"):
        import pyarrow

    def array(key: str, column: Array) -> Any:
        if column.dtype.kind == "M":
            return pyarrow.array(column).cast(pyarrow.timestamp("ns", zone))
        if column.dtype != object:
            return pyarrow.array(column)
        return pyarrow.array(_of_one_type(column, plain), pyarrow.string() if key == "thing" else None)

    return pyarrow.table({key: array(key, column) for key, column in columns.items()})


def to_polars(columns: Columns, zone: tzinfo, plain: Callable[[Any], Any]) -> polars.DataFrame:
    """Polars has no zone for an offset such as +05:30, so such times are in UTC."""
    import polars as pl

    def series(key: str, column: Array) -> pl.Series:
        if column.dtype == object:
            return pl.Series(key, _of_one_type(column, plain), pl.String if key == "thing" else None)
        own = pl.Series(key, np.asarray(column))
        if column.dtype.kind == "M":
            return own.dt.replace_time_zone("UTC").dt.convert_time_zone(getattr(zone, "key", None) or "UTC")
        return own.set(pl.Series(np.ma.getmaskarray(column)), None) if np.ma.isMaskedArray(column) else own

    return pl.DataFrame([series(key, column) for key, column in columns.items()])
