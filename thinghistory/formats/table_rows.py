"""Turns a `Table` into `Rows`: which thing, what time, which values.

No row with a value is dropped silently. Rows in an hour that the clock repeats come last, when the order of
them all is known.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from thinghistory.core.rows import Rows
from thinghistory.core.times import DAY
from thinghistory.formats import time_columns
from thinghistory.formats.ahead import ahead
from thinghistory.formats.bad_rows import BadRows
from thinghistory.formats.cells import CellReader
from thinghistory.formats.numerals import Numerals
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.pivot import codes
from thinghistory.formats.stamps import Stamps, Times
from thinghistory.formats.table import Chunk, Table, clean_text
from thinghistory.formats.zones import second_pass

_THING_COLUMNS = ("entity_id", "thing")


class TableReader:
    def __init__(
        self,
        table: Table,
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
            self._thing_columns = [name for name in _THING_COLUMNS if name in table.first.columns][:1]
        time_names, same = time_columns.choose(table, options)
        self._stamps = Stamps(table, time_names, options, note)
        self._no_property = {*time_names, *same, *self._thing_columns, *_row_labels(table)}
        names = [name for name in table.first.columns if name not in self._no_property]
        self._cells = CellReader(Numerals(table, names, options.decimal, note), options.missing)
        self._repeated: list[tuple[Chunk, Times]] = []
        self._direction = 0
        self.zone = self._stamps.header_zone

    def __iter__(self) -> Iterator[tuple[Rows, float]]:
        """Each table of rows, with the share of the file that has been read."""
        for number, chunk in enumerate(ahead(self._table.read())):
            if chunk.broken:
                self._bad([line for line, _ in chunk.broken], chunk.broken[0][1])
            chunk, times = self._readable(chunk, self._stamps.read(chunk))
            if number == 0 and not self._thing_columns:
                self._suggest_thing_column(chunk, times.earliest)
            if times.earliest is not times.latest:
                chunk, times = self._without_repeated(chunk, times)
            yield from self._rows(chunk, times.earliest)
        yield from self._settle_repeated()
        self._cells.write_notes(self._note)
        self._bad.write_note(self._note)

    def _readable(self, chunk: Chunk, times: Times) -> tuple[Chunk, Times]:
        lacking = times.earliest.is_null()
        for name in self._thing_columns:
            lacking |= chunk[name].cast(pl.String).str.strip_chars().fill_null("") == ""
        if not lacking.any():
            return chunk, times
        rows = self._data_rows(chunk.filter(lacking), lacking.arg_true())
        if rows:
            self._bad(chunk.lines.gather(rows), self._cause(chunk, times, rows[0]))
        return _filtered(chunk, times, ~lacking)

    def _data_rows(self, chunk: Chunk, rows: pl.Series) -> list[int]:
        """Those of `rows` that are not blank, a comment, a remark or the header again."""
        texts = pl.DataFrame({
            str(at): clean_text(cells) for at, cells in enumerate(chunk.columns.values())
            if not cells.dtype.is_nested() and cells.dtype != pl.Binary
        })  # fmt: skip
        filled = texts.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        found = []
        for row, cells in zip(rows.filter(filled), texts.filter(filled).iter_rows(), strict=True):
            words = tuple(filter(None, cells))
            remark = (
                cells[0]
                and self._table.separator
                and (
                    cells[0].startswith(("# ", "//", "##")) or (len(words) == 1 and not cells[0][0].isdigit())
                )
            )
            if not remark and words not in self._table.preamble:
                found.append(row)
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
        return f"{cell[:60]!r} in {names} is not a time; --time-format can name its spelling"

    def _things(self, chunk: Chunk) -> pl.Series:
        if not self._thing_columns:
            return pl.repeat(self._thing, len(chunk.lines), eager=True)
        return pl.select(
            pl.concat_str(
                [chunk[name].cast(pl.String).str.strip_chars() for name in self._thing_columns], separator="/"
            )
        ).to_series()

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
        if not self._thing_columns:
            yield Rows(self._thing, instants, columns), chunk.done
            return
        index, written = codes(self._things(chunk))
        merged, things = codes(clean_text(pl.Series(written)))
        yield Rows(things, instants, columns, merged[index]), chunk.done

    def _without_repeated(self, chunk: Chunk, times: Times) -> tuple[Chunk, Times]:
        self._direction += int(np.sign(np.diff(times.earliest.to_numpy())).sum())
        repeated = times.earliest != times.latest
        if not repeated.any():
            return chunk, times
        self._repeated.append(_filtered(chunk, times, repeated))
        return _filtered(chunk, times, ~repeated)

    def _settle_repeated(self) -> Iterator[tuple[Rows, float]]:
        hours = defaultdict(list)
        for chunk, times in self._repeated:
            for thing, time, line in zip(self._things(chunk), times.earliest, chunk.lines, strict=True):
                hours[thing, (time + DAY) // (7 * DAY)].append(
                    (line, time)
                )  # no clock changes as such a week ends
        later: dict[int, bool] = {}
        for rows in hours.values():
            lines, readings = zip(*(rows if self._direction >= 0 else reversed(rows)), strict=True)
            if (passes := second_pass(readings)) is None:
                self._bad(
                    sorted(lines),
                    f"the clocks of {self._stamps.zone} showed its time twice, and the order of the rows "
                    "does not tell which is meant; sort the rows, or name the things with --thing-column",
                )
            else:
                later.update(zip(lines, passes, strict=True))
        for chunk, times in self._repeated:
            is_later = pl.Series([later.get(line) for line in chunk.lines], dtype=pl.Boolean)
            settled = times.latest.zip_with(is_later.fill_null(False), times.earliest)
            yield from self._rows(
                chunk.filter(is_later.is_not_null()), settled.filter(is_later.is_not_null())
            )

    def _suggest_thing_column(self, chunk: Chunk, times: pl.Series) -> None:
        """Notes a column that tells apart rows of equal time, as in a file with a row for each sensor."""
        times = times.head(5000)
        if times.n_unique() * 1.5 > len(times):
            return
        for name in [name for name in chunk.columns if name not in self._no_property][:50]:
            cells = chunk[name].head(5000)
            pairs = pl.DataFrame({"time": times, "cell": cells})
            if 1 < cells.n_unique() <= len(cells) // 2 and pairs.n_unique() > len(cells) * 0.95:
                self._note(
                    f"rows share times and differ in {name!r}; "
                    f"if it names the thing, give --thing-column {name!r}"
                )
                return


def _filtered(chunk: Chunk, times: Times, keep: pl.Series) -> tuple[Chunk, Times]:
    earliest = times.earliest.filter(keep)
    return chunk.filter(keep), Times(
        earliest, earliest if times.latest is times.earliest else times.latest.filter(keep)
    )


def _row_labels(table: Table) -> list[str]:
    """The unnamed first column, if it numbers the rows as those of R and pandas do."""
    if table.index is None or table.index not in table.first.columns:
        return []
    labels = clean_text(table.first[table.index].head(1000)).drop_nulls()
    return [table.index] if labels.str.contains("^[0-9]+$").sum() * 2 > len(labels) else []
