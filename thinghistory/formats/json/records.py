"""JSON and JSON Lines as an `InputTable`: a row for each object, nested names joined with `/`."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.json import documents, uniform_lines
from thinghistory.formats.json.decoder import Unreadable, Values
from thinghistory.formats.json.documents import Record
from thinghistory.formats.json.flatten import CONTAINERS, flattened
from thinghistory.formats.last_line import LastLine
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.source import Source
from thinghistory.formats.table import (
    THING_COLUMNS,
    Chunk,
    InputTable,
    check_width,
    clean_name,
    plainly_fractions,
)
from thinghistory.formats.tabular.header import is_time

Numbered = Iterator[tuple[int, Any]]  # values, each after its line or its count

_SAMPLED = 500
_CELLS_PER_CHUNK = 500_000
_ENTRY_FIELDS = frozenset({"sequence", "end", "initial", "revised", "partial", "node", "values"})
_STATE_FIELDS = frozenset({"entity_id", "state", "last_changed"})


def read_table(source: Source, options: ReadOptions, last_line: LastLine) -> InputTable:
    start = list(islice(Values(source), _SAMPLED))
    lines, sample = [line for line, _ in start], [value for _, value in start]
    first = sample[0] if sample and isinstance(sample[0], dict) else {}
    things = {clean_name(name).casefold() for name in options.thing_column or THING_COLUMNS}
    if len(sample) == 1 and (records := _inner_table(first, options.sheet)):
        return InputTable(
            read=lambda: _chunks(enumerate(records, 1), None, things),
            place="record",
            subheadings=documents.stated_offset(first),
            units=documents.stated_units(first),
        )
    one_line = len(lines) > 1 and lines[0] == lines[1]
    states = first.keys() >= _STATE_FIELDS

    def read() -> Iterator[Chunk]:
        first_line: int | None = 1
        if len(sample) == _SAMPLED and not states:
            first_line = yield from uniform_lines.uniform_chunks(source, sample, options.thing_column)
        if first_line is None:
            return
        values = Values(source)
        if one_line:
            numbered: Numbered = enumerate((value for _, value in values), 1)
        else:
            numbered = _whole_lines(values, first_line, source, last_line)
        yield from _chunks(_with_entities(numbered) if states else numbered, values, things)

    return InputTable(read=read, place="record" if one_line else "line")


def _whole_lines(values: Values, first_line: int, source: Source, last_line: LastLine) -> Numbered:
    """Yields the values from `first_line` on, without a last line that is left for the next import."""
    for line, value in values:
        cut = isinstance(value, Unreadable) and 1 < line == source.unended_line
        if line >= first_line and not (cut and last_line.leaves_out(line, cut=True)):
            yield line, value


def _with_entities(states: Numbered) -> Numbered:
    """Fills in `entity_id`, which Home Assistant's minimal history gives in an entity's first state only."""
    entity = None
    for line, state in states:
        if isinstance(state, dict):
            entity = state.setdefault("entity_id", entity)
        yield line, state


def _inner_table(document: Record, sheet: str | None) -> list[Any] | None:
    tables = {name: rows for name, rows in documents.tables(document) if _holds_time(rows[0])}
    if sheet in tables:
        return tables[sheet]
    if len(tables) > 1:
        raise InvalidValueError(f"{', '.join(map(repr, tables))} all hold times; pick one with --sheet")
    return next(iter(tables.values()), None)


def _holds_time(row: Any) -> bool:
    return type(row) in CONTAINERS and any(is_time(str(cell)) for cell in _flat(row).values())


def _flat(row: Record | list[Any]) -> Record:
    """Returns a row's named values. A list's items are numbered, and an exported entry is unpacked."""
    if isinstance(row, list):
        row = {f"column {at}": each for at, each in enumerate(row, 1)}
    elif "thing" in row and isinstance(values := row.get("values"), dict):
        outer = {name: each for name, each in row.items() if name not in _ENTRY_FIELDS}
        row = outer | {f"values/{name}" if name in outer else name: each for name, each in values.items()}
    return flattened(row)


def _chunks(numbered: Numbered, values: Values | None, things: set[str]) -> Iterator[Chunk]:
    """Yields the values as chunks of a table. `things` are the columns that name things, in lower case."""
    while True:
        lines, records, broken = [], [], []
        names: Record = {}
        for line, value in numbered:
            if type(value) not in CONTAINERS:
                broken.append((line, value.cause if isinstance(value, Unreadable) else "it is not an object"))
                continue
            if type(value) is list or not CONTAINERS.isdisjoint(map(type, value.values())):
                value = _flat(value)
            lines.append(line)
            records.append(value)
            names |= value
            if len(records) * max(len(names), 10) > _CELLS_PER_CHUNK:
                break
        if not lines and not broken:
            return
        check_width(len(names))
        columns = {}
        for name in names:
            tidy = clean_name(name) or "(unnamed)"
            cells = [record.get(name) for record in records]
            columns[name if tidy in names or tidy in columns else tidy] = _column(
                cells, of_things=tidy.casefold() in things
            )
        yield Chunk(pl.Series(lines, dtype=pl.Int64), columns, values.done if values else 1, broken)


def _column(cells: list[Any], *, of_things: bool) -> pl.Series:
    """Builds a column. One type is kept; a mix becomes text, which is read cell by cell as in CSV."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {float}:
        return pl.Series(cells, dtype=pl.Float64)
    written = cells if kinds <= {str} else [None if cell is None else str(cell) for cell in cells]
    try:
        texts = pl.Series(written, dtype=pl.String)
    except UnicodeError:
        raise InvalidValueError("a text holds half of a surrogate pair, which is no character") from None
    if float not in kinds or of_things:
        return texts
    return plainly_fractions(texts, pl.Series([type(cell) is float for cell in cells]))
