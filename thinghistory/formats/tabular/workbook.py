"""The sheet of a workbook that holds times, as an `InputTable` of text. It is read whole, within limits."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Literal

import fastexcel
import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.table import Chunk, InputTable, check_width, plainly_fractions
from thinghistory.formats.tabular.header import SAMPLE_ROWS, find_layout, is_time, marked_rows

MAX_UNZIPPED_BYTES = 512 << 20
MAX_CELLS = 100_000_000

_COMMAS = r"[0-9],[0-9]|[0-9]\.[0-9]{3}\.[0-9]{3}"  # the signs of decimal commas

# zipfile raises the built-in ones for bad offsets, short members and passwords.
_DAMAGE = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError)


def read_table(path: Path, options: ReadOptions) -> InputTable:
    try:
        _check_size(path)
        book = fastexcel.read_excel(path.read_bytes())
        name, texts = _chosen(book, options.sheet)
        cells = _exact(book, name, texts, options.decimal)
    except _DAMAGE as error:
        cause, *_ = str(error).split("\n")
        raise InvalidValueError(f"it cannot be read as a workbook ({cause})") from None
    layout = find_layout(_first_rows(texts))
    lines = pl.int_range(layout.start + 1, cells.height + 1, eager=True)
    chunk = Chunk(lines, dict(zip(layout.names, cells[layout.start :], strict=True)), 1)
    return InputTable(
        read=lambda: iter([chunk]),
        place="row",
        subheadings=layout.subheadings,
        units=layout.units,
        preamble=layout.preamble,
        index=layout.index,
    )


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if not any(name.startswith("xl/") for name in archive.namelist()):
            raise InvalidValueError(
                "it is a zip archive and no xlsx workbook; unpack it, or save it as xlsx or CSV"
            )
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNZIPPED_BYTES:
            raise InvalidValueError(
                f"it unzips to {size >> 20:,} MiB, and the limit for a workbook is "
                f"{MAX_UNZIPPED_BYTES >> 20} MiB; save it as CSV"
            )
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', member.read(4096))
            if corner and _column_number(corner[1]) * int(corner[2]) > MAX_CELLS:
                raise InvalidValueError(
                    f"a sheet reaches to cell {(corner[1] + corner[2]).decode()}, and the limit is "
                    f"{MAX_CELLS:,} cells; delete the empty rows and columns, or save it as CSV"
                )


def _column_number(letters: bytes) -> int:
    return sum((code - ord("A") + 1) * 26**place for place, code in enumerate(reversed(letters)))


def _load(
    book: fastexcel.ExcelReader, name: str, kind: Literal["string", "float", "datetime"]
) -> pl.DataFrame:
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)
    check_width(sheet.width)
    return sheet.to_polars()


def _first_rows(texts: pl.DataFrame) -> list[list[str]]:
    return [[(cell or "").strip() for cell in row] for row in texts.head(SAMPLE_ROWS).iter_rows()]


def _chosen(book: fastexcel.ExcelReader, sheet: str | None) -> tuple[str, pl.DataFrame]:
    if sheet is not None and sheet not in book.sheet_names:
        raise InvalidValueError(
            f"--sheet: there is no sheet {sheet!r}, only {', '.join(map(repr, book.sheet_names))}"
        )
    sheets = {name: _load(book, name, "string") for name in book.sheet_names if sheet in (None, name)}
    dated = {name: len(marked_rows(_first_rows(texts), is_time).rows) for name, texts in sheets.items()}
    tables = [name for name in sheets if dated[name] > 1 and dated[name] * 10 > max(dated.values())]
    if len(tables) > 1:
        raise InvalidValueError(
            f"the sheets {', '.join(map(repr, tables))} all hold times; pick one with --sheet"
        )
    name = max(sheets, key=lambda each: (each in tables, sheets[each].height))
    return name, sheets[name]


def _exact(book: fastexcel.ExcelReader, name: str, texts: pl.DataFrame, decimal: str | None) -> pl.DataFrame:
    """Mends the library's text: it rounds numbers to nine decimals, and gives a time of day a date."""
    if texts.is_empty():
        return texts
    numbers = _load(book, name, "float")
    commas = (
        decimal == "comma" or texts.select(pl.any_horizontal(pl.all().str.contains(_COMMAS)).any()).item()
    )
    stored = _load(book, name, "datetime") if commas else None  # only a stored number converts to a date
    mended = []
    for text, number in zip(texts, numbers, strict=True):
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        cells = number.cast(pl.String).zip_with(rounded, text)
        if stored is not None:
            cells = plainly_fractions(cells, stored[text.name].is_not_null())
        cells = cells.str.replace(r"^(?:1900-01-01|1904-01-02) 00:00:00$", "24:00:00")
        mended.append(cells.str.replace(r"^(?:1899-12-3[01]|1904-01-01) ", ""))
    return pl.DataFrame(mended)
