"""InfluxDB's exports, which have a row for each value, as the things and properties of line protocol."""

import re
from collections.abc import Iterator

import attrs
import polars as pl

from thinghistory.formats.options import ReadOptions
from thinghistory.formats.source import TextBlock
from thinghistory.formats.table import Chunk, InputTable, distinct_names

_NEEDED = frozenset({"_time", "_field", "_value"})
_NO_TAGS = re.compile(r"_.*|result|table|column 1")
_HEADER = re.compile(rb"(?m)^(,result,table,.*)\n")
_ANNOTATION = re.compile(rb"(?m)^#(?:group|datatype|default),.*")
_OWN = ("_time", "thing")


def sections(blocks: Iterator[TextBlock], names: list[str]) -> Iterator[tuple[list[str], TextBlock]]:
    """Yields the data rows, with the header that is above them: each table of an export may have its own."""
    for block in blocks:
        data, line = block.data, block.line
        data = _ANNOTATION.sub(b"", data) if b"#" in data else data
        for number, part in enumerate(_HEADER.split(data) if b",result," in data else [data]):
            if number % 2:
                names, line = distinct_names(part.decode().split(",")), line + 1
            else:
                if part.strip():
                    yield names, TextBlock(part, line, block.done)
                line += part.count(b"\n")


def by_field(table: InputTable, options: ReadOptions) -> InputTable:
    """Returns an export with a column for each `_field` and the series key as `thing`; others as is."""
    if not table.first.columns.keys() >= _NEEDED:
        return table
    kept = [table.column(name, "--thing-column") for name in options.thing_column]
    kept += [table.column(name, "--time") for name in options.time] or ["_time"]
    keyed = options.thing is None and not options.thing_column and bool(_key_columns(table.first))

    def read() -> Iterator[Chunk]:
        for chunk in table.read():
            if chunk.broken:
                yield Chunk(chunk.lines.clear(), {}, chunk.done, chunk.broken)
            if len(chunk.lines):
                yield from _fields(chunk, kept, keyed)

    return attrs.evolve(table, read=read, read_floats=None, index=None, preamble=frozenset())


def _fields(chunk: Chunk, kept: list[str], keyed: bool) -> Iterator[Chunk]:
    shared = {name: chunk[name] for name in kept} | ({"thing": _series_keys(chunk)} if keyed else {})
    rows = chunk["_field"].cast(pl.String).fill_null("_value").to_frame().with_row_index()
    for field, index in rows.group_by("cell", maintain_order=True).agg("index").iter_rows():
        name = f"[{field}]" if field in shared or field in _OWN else field
        columns = shared | {name: chunk["_value"]}
        yield Chunk(chunk.lines[index], {each: cells[index] for each, cells in columns.items()}, chunk.done)


def _key_columns(chunk: Chunk) -> list[str]:
    return [name for name in chunk.columns if name == "_measurement" or not _NO_TAGS.fullmatch(name)]


def _series_keys(chunk: Chunk) -> pl.Series:
    """Returns each row's series key as in line protocol, with its tags sorted: `air,host=a`."""
    parts = [chunk["_measurement"].cast(pl.String).str.replace_all("[ ,]", r"\${0}")]
    tags = {re.sub("([ ,=])", r"\\\1", name): name for name in _key_columns(chunk) if name != "_measurement"}
    for key in sorted(tags):
        parts.append(f"{key}=" + chunk[tags[key]].cast(pl.String).str.replace_all("[ ,=]", r"\${0}"))
    return pl.select(pl.concat_str(parts, separator=",", ignore_nulls=True)).to_series()
