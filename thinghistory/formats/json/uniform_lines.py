"""The quick way to read JSON Lines, for as long as each line has the same flat keys in the same order.

Polars would drop a new key and convert a value of another type silently, so a pattern vouches for each block.
"""

import re
from collections.abc import Generator, Sequence
from typing import Any

import polars as pl

from thinghistory.formats.source import Source
from thinghistory.formats.table import Chunk, clean_name

_MOST_KEYS = 200
_WHOLE = r"(?:0|-?[1-9][0-9]{0,14})"  # exact as a float too
_FRACTION = r"-?(?:0|[1-9][0-9]{0,14})\.[0-9]+(?:[eE]-[0-9]{1,2})?"
_PATTERNS = {
    pl.String: r'"[^"\\\x00-\x1f]*"',
    pl.Boolean: "true|false",
    pl.Int64: _WHOLE,
    pl.Float64: f"{_FRACTION}|{_WHOLE}",
}
_TYPES: dict[frozenset[type], Any] = {
    frozenset({str}): pl.String,
    frozenset({bool}): pl.Boolean,
    frozenset({int}): pl.Int64,
    frozenset({float}): pl.Float64,
    frozenset({int, float}): pl.Float64,
}


def uniform_chunks(
    source: Source, sample: Sequence[Any], thing_columns: Sequence[str]
) -> Generator[Chunk, None, int | None]:
    """Yields blocks while their lines are like `sample`, and returns the first line left, if any."""
    if (schema := _schema(sample)) is None:
        return 1
    floats = {name.casefold() for name, kind in schema.items() if kind == pl.Float64}
    if any(clean_name(name).casefold() in floats for name in thing_columns):  # the thing 1 would become 1.0
        return 1
    pairs = (f'"{pl.escape_regex(name)}": ?(?:{_PATTERNS[kind]}|null)' for name, kind in schema.items())
    pattern = rf"^(?:\{{{', ?'.join(pairs)}\}}\n)+$"
    for piece in source.pieces():
        if not piece.data:
            continue
        if not pl.Series([piece.text]).str.contains(pattern).item():
            return piece.line
        frame = pl.read_ndjson(piece.data, schema=schema)
        lines = pl.int_range(piece.line, piece.line + frame.height, eager=True)
        columns = {cells.name: cells if cells.dtype.is_float() else cells.cast(pl.String) for cells in frame}
        yield Chunk(lines, columns, piece.done)
    return None


def _schema(sample: Sequence[Any]) -> dict[str, Any] | None:
    if not sample or not all(type(record) is dict and list(record) == list(sample[0]) for record in sample):
        return None
    schema = {
        name: _TYPES.get(frozenset(type(record[name]) for record in sample) - {type(None)})
        for name in sample[0]
    }
    usable = all(map(_is_plain, schema)) and None not in schema.values()
    return schema if usable and 0 < len(schema) <= _MOST_KEYS else None


def _is_plain(name: str) -> bool:
    """Returns whether a key is written as it is, and means nothing special to Polars."""
    return bool(re.fullmatch(r'[^"\\^*]+', name)) and name.isprintable() and name == clean_name(name)
