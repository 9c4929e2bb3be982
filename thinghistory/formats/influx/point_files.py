"""A file of InfluxDB line protocol as `Rows`, a block at a time."""

import re
from collections.abc import Callable, Iterator

import attrs
import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.ingest.rows import Rows
from thinghistory.formats.bad_rows import BadRows
from thinghistory.formats.influx import grammar, line_protocol
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.source import MAX_LINE, TextBlock

_EXPORT_STATEMENT = r"(?m)^CREATE DATABASE .*$"  # influx_inspect starts with it
_LINES_JUDGED = 20


def is_line_protocol(start: str) -> bool:
    """Returns whether half of the first lines of a text are points."""
    lines = [line.strip() for line in start.split("\n") if line.strip() and not line.startswith("#")]
    lines = lines[:_LINES_JUDGED]
    points = sum("=" in line and bool(re.fullmatch(grammar.POINT, line)) for line in lines)
    return points > 0 and points * 2 >= len(lines)


def stamps_apart(lines: list[str]) -> list[list[str]]:
    """Returns each line as a row of two cells, or of one if it has no timestamp."""
    return [re.split(r" (?=-?[0-9]+$)", line.strip()) for line in lines]


def read_points(
    blocks: Iterator[TextBlock],
    options: ReadOptions,
    note: Callable[[str], None],
    wanted: Callable[[str], bool],
) -> Iterator[tuple[Rows, float]]:
    for option in ("thing", "thing_column", "time", "missing"):
        if getattr(options, option):
            raise InvalidValueError(f"--{option.replace('_', '-')} does not apply to line protocol")
    if options.time_format not in (None, *line_protocol.PRECISIONS):
        raise InvalidValueError(
            f"--time-format must be s, ms, us or ns for line protocol, not {options.time_format!r}"
        )
    bad = BadRows(options.skip_bad_rows)
    for block in _whole_points(blocks):
        for rows in line_protocol.parse(
            block.data, options.time_format, first_line=block.line, on_bad_lines=bad
        ):
            if columns := {name: cells for name, cells in rows.columns.items() if wanted(name)}:
                yield attrs.evolve(rows, columns=columns), block.done
    bad.write_note(note)


def _whole_points(blocks: Iterator[TextBlock]) -> Iterator[TextBlock]:
    """Yields blocks that do not end within a string that has line breaks."""
    rest = TextBlock(b"", 1, 0)
    for block in blocks:
        text, line = rest.text + block.text, rest.line if rest.data else block.line
        if line == 1:
            text = re.sub(_EXPORT_STATEMENT, "", text[:4096]) + text[4096:]
        found = pl.Series([text]).str.extract_all(grammar.UNFINISHED_POINT)[0] if '"' in text else []
        unfinished = found[0] if len(found) and len(found[0]) < MAX_LINE else ""
        text = text.removesuffix(unfinished)
        rest = TextBlock(unfinished.encode(), line + text.count("\n") if unfinished else 0, 1)
        yield TextBlock(text.encode(), line, block.done)
    yield rest
