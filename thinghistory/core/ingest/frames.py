"""Finds the times, and any things, in a frame of pandas, Polars or Arrow that is given to `extend`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.ingest.extend import named_columns
from thinghistory.core.ingest.rows import Rows


def is_frame(value: object) -> bool:
    return isinstance(value, Mapping) or (hasattr(value, "columns") and not isinstance(value, Rows))


def rows_of(frame: Any, thing: str | None = None) -> Rows:
    """Returns a frame's rows. Without `thing`, its column `thing` names each row's."""
    if not is_frame(frame):
        raise InvalidTypeError(
            f"extend takes times and columns, or one frame, not {type(frame).__name__} alone"
        )
    columns = dict(named_columns(frame))
    times = _times(frame, columns)
    if thing is not None:
        return Rows(thing, times, columns)
    if "thing" not in columns:
        raise InvalidValueError(
            "needs a column 'thing'; for one thing, call that thing's extend", "the frame"
        )
    codes: dict[str, int] = {}
    index = [codes.setdefault(name, len(codes)) for name in np.asarray(columns.pop("thing")).tolist()]
    return Rows(list(codes), times, columns, np.array(index, int))


def _times(frame: Any, columns: dict[str, Any]) -> Any:
    """Takes the times out of `columns`: the column `time`, an index of times, or the one column of times."""
    if "time" in columns and (
        _holds_times(columns["time"]) or not _holds_times(getattr(frame, "index", None))
    ):
        return columns.pop("time")
    if _holds_times(index := getattr(frame, "index", None)):
        return index
    if len(names := [name for name, column in columns.items() if _holds_times(column)]) == 1:
        return columns.pop(names[0])
    found = f"it has times in {' and '.join(map(repr, names))}" if names else "it has no datetimes"
    raise InvalidValueError(
        f"needs a column 'time', an index of times or one column of times: {found}", "the frame"
    )


def _holds_times(column: Any) -> bool:
    kind = getattr(column, "dtype", None) or getattr(column, "type", None)
    return str(kind).lower().startswith(("datetime", "timestamp"))
