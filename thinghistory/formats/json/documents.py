"""Finds the table within a JSON file that is one object: a list of rows, or columns in one of their forms."""

from collections.abc import Iterator
from datetime import timedelta, timezone
from itertools import chain
from typing import Any

from thinghistory.formats.tabular.header import is_time

Record = dict[str, Any]

_DEEPEST = 4


def tables(node: Record, path: tuple[str, ...] = ()) -> Iterator[tuple[str, list[Any]]]:
    """Yields the rows of everything that may be a table, after its name."""
    if rows := _split(node) or _columns(node) or _by_time(node) or _labelled_columns(node):
        yield "/".join(path), rows
    elif len(path) < _DEEPEST:
        for name, each in node.items():
            if isinstance(each, dict):
                yield from tables(each, (*path, name))
            elif isinstance(each, list) and each and not _is_column(each):
                yield "/".join((*path, name)), each


def stated_offset(document: Record) -> dict[str, str]:
    """Returns Open-Meteo's offset, as the subheading of the times."""
    seconds = document.get("utc_offset_seconds")
    if type(seconds) is not int or not 0 < abs(seconds) < 86_400:
        return {}
    return {"time": str(timezone(timedelta(seconds=seconds)))}


def stated_units(document: Record) -> dict[str, str]:
    """Returns the units in objects such as Open-Meteo's `hourly_units`, by column."""
    found = (each for name, each in document.items() if name.endswith("units") and isinstance(each, dict))
    return {name: unit for each in found for name, unit in each.items() if isinstance(unit, str)}


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], dict | list)


def _split(node: Record) -> list[Record]:
    """Reads `{"columns": ["time", "v"], "data": [[..., 1]]}`, from pandas' "split" and InfluxDB's queries."""
    body = node.get("data") or node.get("values")
    if not _is_column(node.get("columns")) or not isinstance(body, list):
        return []
    if not all(isinstance(row, list) for row in body):
        return []
    rows = [dict(zip(map(str, node["columns"]), row, strict=False)) for row in body]
    return _labelled(node["index"], rows) if _is_column(node.get("index")) else rows


def _columns(node: Record) -> list[Record]:
    """Reads `{"time": [...], "v": [1]}`."""
    columns = {name: each for name, each in node.items() if _is_column(each)}
    if len(columns) < 2 or len(set(map(len, columns.values()))) > 1:
        return []
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _by_time(node: Record) -> list[Record]:
    """Reads `{"2024-05-01": {"v": 1}}` or `{"2024-05-01": 1}`."""
    if not node or not all(map(is_time, node)):
        return []
    rows = [each if isinstance(each, dict) else {"value": each} for each in node.values()]
    return _labelled(list(node), rows)


def _labelled_columns(node: Record) -> list[Record]:
    """Reads `{"v": {"2024-05-01": 1}}` or `{"time": {"0": ...}, "v": {"0": 1}}`, from pandas' "columns"."""
    if not all(isinstance(each, dict) for each in node.values()):
        return []
    labels = list(dict.fromkeys(chain.from_iterable(node.values())))
    if not labels or not all(label.isdigit() or is_time(label) for label in labels):
        return []
    return _labelled(labels, [{name: each.get(label) for name, each in node.items()} for label in labels])


def _labelled(labels: list[Any], rows: list[Record]) -> list[Record]:
    """Returns the rows, with their labels if those are times."""
    if not is_time(str(labels[0])):
        return rows
    return [{"time": label} | row for label, row in zip(labels, rows, strict=False)]
