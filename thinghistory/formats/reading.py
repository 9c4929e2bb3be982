"""Reads a file of any supported format as `Rows`, in flat memory. Its content tells the format."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import attrs

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.ingest.rows import Rows
from thinghistory.formats.influx import flux, point_files
from thinghistory.formats.json import records
from thinghistory.formats.last_line import LastLine
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.source import Source
from thinghistory.formats.table import InputTable
from thinghistory.formats.tabular import delimited, parquet
from thinghistory.formats.tabular.table_reader import TableReader

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an xls workbook or one with a password; save it as xlsx or CSV",
    b"BZh9": "compressed with bzip2; unpack it, or pipe it through bzcat",
    b"\xfd7zXZ": "compressed with xz; unpack it, or pipe it through xzcat",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or pipe it through zstdcat",
    b"SQLite format": "an SQLite database; export a table as CSV",
    b"%PDF": "a PDF document; export the data as CSV",
    b"<?xml": "XML; export the data as CSV or JSON",
    b"<!DOCTYPE": "a web page; download the data itself",
}
_JSON = re.compile(r"""(?:\s|(?://|```).*\n)*(?:\[\s*[\[{\]]|\{\s*["'}])""")


@attrs.frozen
class FileReading:
    """`parts` gives each table of rows with the share of the file read. `zone` is that of the header.

    After them, `units` returns the units that the file states, by thing and property.
    """

    parts: Iterable[tuple[Rows, float]]
    zone: str | None = None
    units: Callable[[], dict[tuple[str, str], str]] = dict


@contextmanager
def read_file(
    name: str | os.PathLike[str],
    path: Path,
    options: ReadOptions,
    note: Callable[[str], None],
    wanted: Callable[[str], bool],
    *,
    may_grow: bool = False,
) -> Iterator[FileReading]:
    """Opens the file `name`, whose content is at `path`. Every error and note starts with its name.

    Properties that are not `wanted` are left out, and with `may_grow` so is a half-written last line.
    """
    shown = "standard input" if name == "-" else os.fspath(name)

    @cache
    def named(text: str) -> None:
        note(f"{shown}: {text}")

    try:
        with ExitStack() as cleanup:
            source = Source(path, options.encoding, cleanup)
            unzipped = Path(re.sub(r"(?i)(?<=.)\.gz$", "", Path(name).name))
            last_line = LastLine(path, may_grow, named)
            if (table := _table(source, unzipped.suffix.lower(), options, last_line)) is None:
                blocks = last_line.checked(source.blocks(), point_files.stamps_apart)
                yield FileReading(point_files.read_points(blocks, options, named, wanted))
            else:
                piped = name == "-" or Path(name).parent == Path("/dev/fd")
                stem = "stdin" if piped else os.fsencode(unzipped.stem).decode(errors="replace")
                reader = TableReader(flux.by_field(table, options), stem, options, named, wanted)
                yield FileReading(reader, reader.zone, reader.units)
    except InvalidValueError as error:
        raise InvalidValueError(f"{shown}: {error}") from None


def _table(source: Source, suffix: str, options: ReadOptions, last_line: LastLine) -> InputTable | None:
    """Returns the file as a table, or None for line protocol."""
    head = source.head(16)
    if not head:
        raise InvalidValueError("it is empty")
    if head.startswith(b"PAR1\x15"):
        return parquet.read_table(source.plain_path())
    if head.startswith(b"PK\3\4"):
        from thinghistory.formats.tabular import workbook

        return workbook.read_table(source.plain_path(), options)
    for magic, what in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise InvalidValueError(f"it is {what}")
    start = next(source.pieces()).data[:65536].decode(errors="ignore")
    if _JSON.match(start):
        return records.read_table(source, options, last_line)
    if suffix == ".lp" or point_files.is_line_protocol(start):
        return None
    return delimited.read_table(source, last_line)
