"""Reads CSV and other delimited text as an `InputTable`.

Polars cuts the blocks that keep to RFC 4180 with one row a line. What it does with others is undefined, so
those go to the `csv` module, which also tells the line of each row.
"""

import csv
import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby, islice

import numpy as np
import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.influx import flux
from thinghistory.formats.last_line import LastLine
from thinghistory.formats.source import MAX_LINE, Source, TextBlock, count_byte
from thinghistory.formats.table import EXACT_FLOATS, Chunk, Floats, InputTable, greatest_size
from thinghistory.formats.tabular.header import (
    SAMPLE_ROWS,
    find_layout,
    is_comment,
    is_number,
    is_time,
    marked_rows,
)

_SEPARATORS = "\t;|,"  # a tie goes to the first, as commas are also found within numbers and times
_SAMPLE_CHARACTERS = 1 << 20

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


def read_table(source: Source, last_line: LastLine) -> InputTable:
    lines = _first_lines(source)
    separator = _separator(lines)
    starts, rows = _sample(lines, separator)
    layout = find_layout(rows)

    def rows_of(lines: list[str]) -> list[list[str]]:
        try:
            return [row for _, row in _reader(lines, separator)]
        except csv.Error:  # which reading the rows reports by line
            return []

    def read(floats: Floats) -> Iterator[Chunk]:
        blocks = last_line.checked(_from_line(source.blocks(), starts[layout.start]), rows_of)
        if layout.names[1:3] != ["result", "table"] or separator != ",":
            yield from _chunks(blocks, separator, layout.names, floats)
            return
        for names, parts in groupby(flux.sections(blocks, layout.names), key=lambda part: part[0]):
            yield from _chunks((block for _, block in parts), separator, names, floats)

    return InputTable(
        read=lambda: read(Floats()),
        # A row of the preamble that comes again is known by its text.
        read_floats=None if any(map(is_number, chain(*layout.preamble))) else read,
        subheadings=layout.subheadings,
        units=layout.units,
        preamble=layout.preamble,
        index=layout.index,
        separator=separator,
    )


def _first_lines(source: Source) -> list[str]:
    """Returns the first lines, and fewer of them if they are long."""
    every = (line.decode() for block in source.blocks() for line in io.BytesIO(block.data))
    lines = list(islice(every, SAMPLE_ROWS))
    sizes = np.cumsum([len(line) for line in lines])
    return lines[: max(int(np.searchsorted(sizes, _SAMPLE_CHARACTERS)), 8)]


def _separator(lines: list[str]) -> str:
    """Returns the separator that sets the most times apart.

    `csv.Sniffer` fails on padded cells, on R's short header, and where a single row has a cell too many.
    """
    text = "".join(lines)
    found = [each for each in _SEPARATORS + " " * (not _has_columns(lines)) if each in text] or [","]

    def score(separator: str) -> int:
        _, rows = _sample(lines, separator)
        marks = 10 * len(marked_rows(rows, is_time).rows) + len(marked_rows(rows, is_number).rows)
        return marks // 2 if separator == " " else marks  # a space is also found within times and names

    return max(found, key=score) if len(found) > 1 else found[0]


def _has_columns(lines: list[str]) -> bool:
    """Returns whether a separator is in the first line and most others."""
    return any(
        each in lines[0] and sum(each in line for line in lines) * 2 > len(lines) for each in _SEPARATORS
    )


def _reader(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with the count of the lines before it."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    before = 0
    for row in reader:
        yield before, row
        before = reader.line_num


def _sample(lines: list[str], separator: str) -> tuple[list[int], list[list[str]]]:
    rows = list(_reader(lines, separator))
    return [before + 1 for before, _ in rows], [[cell.strip() for cell in row] for _, row in rows]


def _from_line(blocks: Iterator[TextBlock], line: int) -> Iterator[TextBlock]:
    for block in blocks:
        if block.line >= line:
            yield block
        elif data := block.data.split(b"\n", line - block.line)[-1]:
            yield TextBlock(data, line, block.done, block.unended)


def _chunks(blocks: Iterator[TextBlock], separator: str, names: list[str], floats: Floats) -> Iterator[Chunk]:
    for block in blocks:
        frame = _cut_regular(block.data, separator, names, floats)
        if frame is None:
            yield _cut_irregular(block, blocks, separator, names)
        else:
            lines = pl.int_range(block.line, block.line + frame.height, eager=True)
            yield Chunk(lines, dict(zip(names, frame, strict=True)), block.done)


def _cut_regular(data: bytes, separator: str, names: list[str], floats: Floats) -> pl.DataFrame | None:
    """Parses regular CSV with Polars, or returns None. `floats` are read as floats if that is exact."""
    quote = '"' if b'"' in data else None  # without one, Polars is a tenth quicker
    if separator == " " or (quote and not _quotes_are_regular(data, separator)):
        return None
    schema = {str(at): pl.Float64 if name in floats.names else pl.String for at, name in enumerate(names)}
    comma = floats.decimal_comma
    # Polars refuses a row with too many cells, and takes text that starts with "x^" for zlib data.
    with suppress(pl.exceptions.PolarsError, OSError):
        frame = pl.read_csv(
            data, has_header=False, separator=separator, quote_char=quote, schema=schema, decimal_comma=comma
        )
        exact = all(greatest_size(cells) < EXACT_FLOATS for cells in frame if cells.dtype == pl.Float64)
        if exact and not (comma and _has_points_in_floats(data, frame)):
            return frame
    return _cut_regular(data, separator, names, Floats()) if floats.names or comma else None


def _has_points_in_floats(data: bytes, frame: pl.DataFrame) -> bool:
    """Returns whether a float had a point. Among decimal commas that marks thousands, but not to Polars."""
    texts = (cells for cells in frame if cells.dtype == pl.String)
    points = count_byte(data, ".")
    return points > 0 and points > sum(cells.str.count_matches(".", literal=True).sum() for cells in texts)


def _quotes_are_regular(data: bytes, separator: str) -> bool:
    """Returns whether quotes enclose whole cells, each within one line. `data` ends with a line end."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    edges = np.zeros(256, bool)
    edges[list(f'{separator}\n"'.encode())] = True
    return bool(
        not (np.searchsorted(quotes, np.flatnonzero(codes == ord("\n"))) % 2).any()
        and edges[codes[quotes[::2] - 1]].all()
        and edges[codes[quotes[1::2] + 1]].all()
    )


def _cut_irregular(block: TextBlock, later: Iterator[TextBlock], separator: str, names: list[str]) -> Chunk:
    """Takes `later` blocks too while a quoted cell is open."""
    waiting = deque(io.StringIO(block.text))
    ended = False

    def feed() -> Iterator[str]:
        nonlocal ended
        for more in chain([TextBlock(b"", 0, 0)], later):
            waiting.extend(io.StringIO(more.text))
            while waiting:
                yield waiting.popleft()
        ended = True

    width, line = len(names), block.line
    lines, rows, broken = [], [], []
    try:
        for before, row in _reader(feed(), separator):
            line = block.line + before
            if ended or _swallows_rows(row, separator, width):
                raise InvalidValueError(f"line {line}: a quote opens and is not closed")
            if len(row) > width and "".join(row[width:]).strip() and not is_comment(row[0]):
                broken.append((line, f"it has {len(row)} cells, and the header has {width}"))
            else:
                lines.append(line)
                rows.append(row[:width] + [""] * (width - len(row)))
            if not waiting:
                break
    except csv.Error:
        raise InvalidValueError(f"after line {line}, a quote opens and is not closed") from None
    columns = zip(names, zip(*rows, strict=True), strict=False)
    cells = {name: pl.Series([cell or None for cell in column], dtype=pl.String) for name, column in columns}
    return Chunk(pl.Series(lines, dtype=pl.Int64), cells, block.done, broken)


def _swallows_rows(row: list[str], separator: str, width: int) -> bool:
    """Returns whether a cell holds what looks like a later row, as when a line was cut off within quotes."""
    return any(
        line.count(separator) >= width - 1
        and any(is_time(cell.strip(' "')) for cell in line.split(separator))
        for cell in row
        if "\n" in cell
        for line in cell.split("\n")[1:]
    )
