"""Turns an `InputTable` into `Rows`: which thing, what time, which values.

No row with a value is dropped silently. Rows in an hour that the clock repeats come last, when the order of
them all is known.
"""

from collections.abc import Callable, Collection, Iterable, Iterator

import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.ingest.rows import Rows
from thinghistory.formats import units
from thinghistory.formats.bad_rows import BadRows
from thinghistory.formats.numbers.numerals import Numerals
from thinghistory.formats.numbers.values import ValueReader
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.pivot import codes
from thinghistory.formats.prefetch import prefetched
from thinghistory.formats.table import THING_COLUMNS, Chunk, InputTable, clean_text
from thinghistory.formats.tabular import advice
from thinghistory.formats.tabular.header import is_comment, is_time
from thinghistory.formats.timestamps import time_columns
from thinghistory.formats.timestamps.repeated_hours import RepeatedHours
from thinghistory.formats.timestamps.stamps import Stamps, Times


class TableReader:
    def __init__(
        self,
        table: InputTable,
        stem: str,
        options: ReadOptions,
        note: Callable[[str], None],
        wanted: Callable[[str], bool],
    ) -> None:
        self._table, self._note, self._wanted = table, note, wanted
        self._bad = BadRows(options.skip_bad_rows, table.place)
        self._thing = stem if options.thing is None else options.thing
        self._thing_columns = [table.column(name, "--thing-column") for name in options.thing_column]
        if options.thing is None and not self._thing_columns:
            self._thing_columns = [name for name in THING_COLUMNS if name in table.first.columns][:1]
        time_names, same = time_columns.choose(table, options)
        self._stamps = Stamps(table, time_names, options, note)
        self._no_property = {*time_names, *same, *self._thing_columns, *_row_labels(table)}
        names = [name for name in table.first.columns if name not in self._no_property]
        self._numerals = Numerals(table, names, options.decimal, note)
        self._cells = ValueReader(self._numerals, options.missing)
        self._named: dict[str, None] = {}  # the things so far
        self._stated: dict[tuple[str, str], str] = {}  # the units from a column of them
        self._zone_given = bool(options.tz or options.input_tz)
        self.zone = self._stamps.header_zone

    def __iter__(self) -> Iterator[tuple[Rows, float]]:
        """Yields each table of rows, with the share of the file that has been read."""
        repeated = RepeatedHours(self._things)
        for number, chunk in enumerate(prefetched(self._chunks())):
            if chunk.broken:
                self._bad([line for line, _ in chunk.broken], chunk.broken[0][1])
            chunk, times = self._readable(chunk, self._stamps.read(chunk))
            if number == 0:
                self._advise(chunk, times)
            yield from self._rows(*repeated.without(chunk, times))
        for chunk, settled in repeated.settled(self._unsettled, self._assumed):
            yield from self._rows(chunk, settled)
        self._cells.write_notes(self._note)
        self._bad.write_note(self._note)

    def _chunks(self) -> Iterator[Chunk]:
        table = self._table
        if table.read_floats and table.first.done < 1:  # a single block gains nothing
            return table.read_floats(self._cells.float_columns())
        return table.read()

    def _readable(self, chunk: Chunk, times: Times) -> tuple[Chunk, Times]:
        if not self._thing_columns and not times.earliest.has_nulls():
            return chunk, times
        lacking = times.earliest.is_null()
        for name in self._thing_columns:
            lacking |= chunk[name].cast(pl.String).str.strip_chars().fill_null("") == ""
        if not lacking.any():
            return chunk, times
        rows = self._data_rows(chunk.filter(lacking), lacking.arg_true())
        if rows:
            self._bad(chunk.lines.gather(rows), self._cause(chunk, times, rows[0]))
        return chunk.filter(~lacking), times.filter(~lacking)

    def _data_rows(self, chunk: Chunk, rows: pl.Series) -> list[int]:
        """Returns those of `rows` that are not blank, a comment, a remark or the header again.

        Another header is never skipped as a bad row: the values below it would get the wrong names.
        """
        columns = (
            cells
            for cells in chunk.columns.values()
            if not cells.dtype.is_nested() and cells.dtype != pl.Binary
        )
        texts = pl.DataFrame([clean_text(cells).alias(str(place)) for place, cells in enumerate(columns)])
        filled = texts.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        found = []
        for at, cells in zip(filled.arg_true(), texts.filter(filled).iter_rows(), strict=True):
            if (self._table.separator and _is_remark(cells)) or tuple(
                filter(None, cells)
            ) in self._table.preamble:
                continue
            if self._table.preamble and self._stamps.names[0] in cells and _renames(cells, chunk.columns):
                raise InvalidValueError(
                    f"{self._table.place} {chunk.lines[at]}: a header with other columns starts here; "
                    "split the file above it"
                )
            found.append(rows[at])
        return found

    def _cause(self, chunk: Chunk, times: Times, row: int) -> str:
        names = " and ".join(map(repr, self._stamps.names))
        cell = str(self._stamps.cells(chunk)[row] or "").strip()
        if times.earliest[row] is not None:
            return f"it names no thing in {' and '.join(map(repr, self._thing_columns))}"
        if times.skipped is not None and times.skipped[row]:
            return (
                f"the clocks of {self._stamps.zone} skipped {cell}; if the logger keeps one offset all year, "
                "give it, as in --input-tz=+01:00"
            )
        if not cell:
            return f"it has no time in {names}"
        return f"{cell[:60]!r} in {names} is not a time (--time and --time-format can help)"

    def _things(self, chunk: Chunk) -> pl.Series:
        if not self._thing_columns:
            return pl.repeat(self._thing, len(chunk.lines), eager=True)
        parts = [chunk[name].cast(pl.String).str.strip_chars() for name in self._thing_columns]
        return pl.select(pl.concat_str(parts, separator="/")).to_series()

    def _rows(self, chunk: Chunk, times: pl.Series) -> Iterator[tuple[Rows, float]]:
        columns = {
            name: values
            for name, cells in chunk.columns.items()
            if name not in self._no_property
            and self._wanted(name)
            and (values := self._cells.values(name, cells)) is not None
        }
        if not columns:
            return
        instants = times.to_numpy().view("M8[ns]")
        self._note_units(chunk, columns)
        if not self._thing_columns:
            self._named[self._thing] = None
            yield Rows(self._thing, instants, columns), chunk.done
            return
        index, written = codes(self._things(chunk))
        merged, things = codes(clean_text(pl.Series(written)))
        self._named |= dict.fromkeys(things)
        yield Rows(things, instants, columns, merged[index]), chunk.done

    def _note_units(self, chunk: Chunk, read: Collection[str]) -> None:
        """Notes each thing's one unit, in a table that has a column of values and a column of units."""
        name = next((name for name in read if name.lower() in units.VALUE_COLUMNS), None)
        column = next((each for each in chunk.columns if each.lower() in units.UNIT_COLUMNS), None)
        if name and column and chunk[column].dtype == pl.String:
            pairs = pl.DataFrame({"thing": self._things(chunk), "unit": chunk[column]}).unique()
            for thing, unit in (
                pairs.select(clean_text(each).alias(each.name) for each in pairs).drop_nulls().rows()
            ):
                if self._stated.setdefault((thing, name), unit) != unit:
                    self._stated[thing, name] = ""

    def units(self) -> dict[tuple[str, str], str]:
        """Returns the units that have been found so far, by thing and property."""
        found: dict[tuple[str, str], str] = {}
        for name in self._table.first.columns.keys() - self._no_property:
            written = self._table.units.get(name, ""), self._numerals.units.get(name, "")
            if unit := next(filter(None, map(units.cleaned, written)), units.in_name(name)):
                found |= {(thing, name): unit for thing in self._named}
        return found | {key: unit for key, text in self._stated.items() if (unit := units.cleaned(text))}

    def _unsettled(self, lines: list[int]) -> None:
        self._bad(
            lines,
            f"the clocks of {self._stamps.zone} showed its time twice, and the order of the rows "
            "does not tell which is meant; sort the rows, or name the things with --thing-column",
        )

    def _assumed(self, line: int) -> None:
        self._note(
            f"{self._table.place} {line}: the clocks of {self._stamps.zone} showed its time twice, and the "
            "rows do not show the clock going back; they were read as before the change"
        )

    def _advise(self, chunk: Chunk, times: Times) -> None:
        others = {name: cells for name, cells in chunk.columns.items() if name not in self._no_property}
        if not self._thing_columns and (name := advice.thing_column(others, times.earliest)):
            self._note(
                f"it seems to have rows for each {name!r}; to keep those apart, give --thing-column {name!r}"
            )
        zone_known = times.absolute or self._zone_given
        if not zone_known and (named := advice.zone(self._stamps.heading, others, self._table.preamble)):
            self._note(f"it mentions {named}, and its times were read as UTC; if they are local, give --tz")


def _is_remark(cells: tuple[str | None, ...]) -> bool:
    """Returns whether a line of text is a comment, or words alone such as `End of file`."""
    first = cells[0] or ""
    comment = first.startswith("//") or (first.startswith(("# ", "##")) and is_comment(first))
    comment = comment or (first.startswith("#") and is_time(first[1:]))  # a row that was struck out
    return comment or (bool(first) and not first[0].isdigit() and not any(cells[1:]))


def _renames(cells: tuple[str | None, ...], names: Iterable[str]) -> bool:
    """Returns whether a header differs from `names` by more than being cut short."""
    return any(cell and not name.startswith(cell) for cell, name in zip(cells, names, strict=True))


def _row_labels(table: InputTable) -> list[str]:
    """Returns the unnamed first column, if it numbers the rows as those of R and pandas do."""
    if table.index is None or table.index not in table.first.columns:
        return []
    labels = clean_text(table.first[table.index].head(1000)).drop_nulls()
    return [table.index] if labels.str.contains("^[0-9]+$").sum() * 2 > len(labels) else []
