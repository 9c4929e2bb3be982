"""Fits a value to a column's type, alike on both databases, or says why it does not fit."""

import json
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from thinghistory.store.databases.database import fold
from thinghistory.store.digests.definition import Column
from thinghistory.store.moments import moment

INDEX_BYTES = 2400  # PostgreSQL refuses an index entry of more than 2,704

_literal = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


class UnfitError(Exception):
    """The message completes "the value ..."."""


def converter(column: Column, siblings: Sequence[Column]) -> Callable[[Any], Any]:
    """Returns a function that converts a non-null JSON value for the column, or raises `UnfitError`."""
    convert = _converter(column)
    if column.index is None or column.type not in ("varchar", "text"):
        return convert
    room = INDEX_BYTES // sum(each.index == column.index for each in siblings)

    def indexable(value: Any) -> str:
        text: str = convert(value)
        if len(text.encode()) > room:
            raise UnfitError(f"is longer than the {room:,} bytes that its index allows")
        return text

    return indexable


def _converter(column: Column) -> Callable[[Any], Any]:
    if column.directive == "string_value":
        return _text if column.operation == "label" else lambda value: fold(_text(value))
    if column.directive == "empty_string_as_null":
        return lambda value: None if value == "" else _datetime(value)
    if column.size:
        return partial(_varchar, column.size)
    if column.type == "float" and column.operation in ("sumvalue", "avgvalue"):
        return lambda value: _float(float(value))
    return _CONVERTERS[column.type]


def _varchar(size: int, value: Any) -> str:
    text = _literal(value)
    if len(text) > size:
        raise UnfitError(f"has {len(text):,} characters as JSON, and the column's size is {size:,}")
    return text


def _text(value: Any) -> str:
    return value if type(value) is str else _literal(value)


def _int(value: Any) -> int:
    if type(value) is float and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    if type(value) is not int:
        raise UnfitError("is not an exact whole number")
    if not -(2**63) <= value < 2**63:
        raise UnfitError("does not fit in a signed 64-bit integer")
    return value


def _float(value: Any) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    if type(value) is not int:
        raise UnfitError("is not a finite number")
    # PostgreSQL spells a large float as the integer with its shortest digits.
    shortest = repr(float(value)).partition("e")[0].replace(".", "")
    if float(value) != value and shortest != str(value).rstrip("0"):
        raise UnfitError("would lose digits as a float")
    return float(value)


def _boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise UnfitError("is not true or false")
    return value


def _datetime(value: Any) -> str:
    try:
        if type(value) in (int, float):
            return moment(round(value * 1000) * 1000)
        time = datetime.fromisoformat(value)
        return (time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time).isoformat(" ")
    except TypeError, ValueError, OverflowError:
        raise UnfitError("is neither an ISO 8601 time nor epoch milliseconds") from None


def _point(value: Any) -> str:
    match value:
        case {"type": "Feature", "geometry": geometry}:
            return _point(geometry)
        case {"type": "Point", "coordinates": [lon, lat, *height] as coordinates} if (
            len(height) <= 1
            and all(type(each) in (int, float) for each in coordinates)
            and abs(lon) <= 180
            and abs(lat) <= 90
        ):
            return json.dumps({"type": "Point", "coordinates": coordinates}, separators=(",", ":"))
    raise UnfitError("is not a GeoJSON point with a longitude and a latitude")


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "text": _text,
    "int": _int,
    "float": _float,
    "boolean": _boolean,
    "datetime": _datetime,
    "point": _point,
}
