"""JSON and JSON Lines as a `Table`: a row for each object, nested names joined with `/`.

A file that is one object is searched for its table, be that a list of objects or an object of columns.
"""

from collections.abc import Iterator
from datetime import timedelta, timezone
from itertools import chain, islice
from typing import Any

import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.header import is_time
from thinghistory.formats.json_values import Unreadable, Values
from thinghistory.formats.source import Source
from thinghistory.formats.table import Chunk, Table, check_width, clean_name

Record = dict[str, Any]

_CELLS_PER_CHUNK = 500_000
_NESTED = frozenset({dict, list})
_MAX_DEPTH = 64
_ENTRY_FIELDS = frozenset({"sequence", "end", "initial", "revised", "partial", "node", "values"})
_STATE_FIELDS = frozenset({"entity_id", "state", "last_changed"})


def read_table(source: Source, sheet: str | None) -> Table:
    start = list(islice(Values(source), 2))
    if len(start) == 1 and isinstance(start[0][1], dict) and (records := _inner_table(start[0][1], sheet)):
        units = _stated_offset(start[0][1])
        return Table(read=lambda: _chunks(enumerate(records, 1), None), place="record", units=units)
    states = bool(start) and isinstance(start[0][1], dict) and start[0][1].keys() >= _STATE_FIELDS

    def read() -> Iterator[Chunk]:
        values = Values(source)
        numbered = enumerate((value for _, value in values), 1) if one_line else iter(values)
        return _chunks(_with_entities(numbered) if states else numbered, values)

    one_line = len(start) == 2 and start[0][0] == start[1][0]
    return Table(read=read, place="record" if one_line else "line")


def _stated_offset(document: Record) -> dict[str, str]:
    """Open-Meteo's offset, as the unit of the times."""
    seconds = document.get("utc_offset_seconds")
    if type(seconds) is not int or not 0 < abs(seconds) < 86_400:
        return {}
    return {"time": str(timezone(timedelta(seconds=seconds)))}


def _with_entities(states: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Home Assistant's minimal history names an entity in its first state only."""
    entity = None
    for line, state in states:
        if isinstance(state, dict):
            entity = state.setdefault("entity_id", entity)
        yield line, state


def _inner_table(document: Record, sheet: str | None) -> list[Any] | None:
    tables = {name: rows for name, rows in _tables(document, "", 0) if rows and _holds_time(rows[0])}
    if sheet in tables:
        return tables[sheet]
    if len(tables) > 1:
        raise InvalidValueError(f"{', '.join(map(repr, tables))} all hold times; pick one with --sheet")
    return next(iter(tables.values()), None)


def _holds_time(row: Any) -> bool:
    return type(row) in _NESTED and any(is_time(str(cell)) for cell in _flat(row).values())


def _tables(node: Record, path: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    lists = {name: each for name, each in node.items() if isinstance(each, list) and each}
    columns = {name: each for name, each in lists.items() if type(each[0]) not in _NESTED}
    objects = {name: each for name, each in node.items() if isinstance(each, dict)}
    body = lists.get("data") or lists.get("values")
    if "columns" in columns and body and all(isinstance(row, list) for row in body):  # pandas' "split"
        rows = [dict(zip(map(str, columns["columns"]), row, strict=False)) for row in body]
        yield path, _labelled(columns.get("index", [""] * len(rows)), rows)
    elif len(columns) > 1 and len(set(map(len, columns.values()))) == 1:
        yield path, [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    elif node and all(map(is_time, node)):
        yield (
            path,
            _labelled(
                list(node), [each if isinstance(each, dict) else {"value": each} for each in node.values()]
            ),
        )
    elif (
        objects
        and len(objects) == len(node)
        and all(_is_label(key) for each in objects.values() for key in each)
    ):
        labels = list(dict.fromkeys(chain.from_iterable(objects.values())))  # pandas' "columns"
        yield (
            path,
            _labelled(
                labels, [{name: each.get(label) for name, each in objects.items()} for label in labels]
            ),
        )
    elif depth < 4:
        yield from ((path + name, rows) for name, rows in lists.items() if name not in columns)
        for name, each in objects.items():
            yield from (
                (inner.rstrip("/"), rows) for inner, rows in _tables(each, f"{path}{name}/", depth + 1)
            )


def _is_label(key: str) -> bool:
    return key.isdigit() or is_time(key)


def _labelled(labels: list[Any], rows: list[Record]) -> list[Record]:
    """The rows, with their labels if those are times."""
    if not labels or not is_time(str(labels[0])):
        return rows
    return [{"time": label} | row for label, row in zip(labels, rows, strict=False)]


def _flat(nested: Record | list[Any], prefix: str = "", depth: int = 0) -> Record:
    if depth > _MAX_DEPTH:
        raise InvalidValueError(f"a value is nested deeper than the limit of {_MAX_DEPTH} levels")
    if isinstance(nested, list):
        nested = {str(at) if prefix else f"column {at + 1}": each for at, each in enumerate(nested)}
    elif not prefix and "thing" in nested and isinstance(values := nested.get("values"), dict):
        outer = {name: each for name, each in nested.items() if name not in _ENTRY_FIELDS}
        nested = outer | {f"values/{name}" if name in outer else name: each for name, each in values.items()}
    flat: Record = {}
    for name, value in nested.items():
        if type(value) in _NESTED:
            flat |= _flat(value, f"{prefix}{name}/", depth + 1)
        else:
            flat[prefix + name] = value
    return flat


def _chunks(numbered: Iterator[tuple[int, Any]], values: Values | None) -> Iterator[Chunk]:
    while True:
        lines, records, broken = [], [], []
        names: Record = {}
        for line, value in numbered:
            if type(value) not in _NESTED:
                broken.append((line, value.cause if isinstance(value, Unreadable) else "it is not an object"))
                continue
            if type(value) is list or not _NESTED.isdisjoint(map(type, value.values())):
                value = _flat(value)
            lines.append(line)
            records.append(value)
            names |= value
            if len(records) * max(len(names), 10) > _CELLS_PER_CHUNK:
                break
        if not lines and not broken:
            return
        check_width(len(names))
        columns = {
            name if (tidy := clean_name(name) or "(unnamed)") in names else tidy: _column(
                [record.get(name) for record in records]
            )
            for name in names
        }
        yield Chunk(pl.Series(lines, dtype=pl.Int64), columns, values.done if values else 1, broken)


def _column(cells: list[Any]) -> pl.Series:
    """A column of one type keeps it. A mixed one becomes text, which is read cell by cell as in CSV."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {float}:
        return pl.Series(cells, dtype=pl.Float64)
    if not kinds <= {str}:
        cells = [None if cell is None else str(cell) for cell in cells]
    try:
        return pl.Series(cells, dtype=pl.String)
    except UnicodeError:
        raise InvalidValueError("a text holds half of a surrogate pair, which is no character") from None
