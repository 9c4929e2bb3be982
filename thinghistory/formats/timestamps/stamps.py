"""Reads the time of each row from its time columns. A cell that is no time gives null, never a guess."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.time.instants import DAY, UNIT_NS
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.table import Chunk, InputTable, clean_text
from thinghistory.formats.timestamps import date_order, spellings
from thinghistory.formats.timestamps.epochs import counted_ns
from thinghistory.formats.timestamps.kinds import Kind, kinds_of
from thinghistory.formats.timestamps.parts import TimeParts
from thinghistory.formats.timestamps.spellings import Spelling
from thinghistory.formats.timestamps.zones import instants, zone_in

_SERIAL_OF_1970 = 25_569
_MAX_SPELLINGS = 300


@attrs.frozen
class Times:
    """Epoch nanoseconds by row. `earliest` and `latest` differ in an hour that the clock repeats."""

    earliest: pl.Series
    latest: pl.Series
    skipped: pl.Series | None = None  # where the clock never showed the time
    absolute: bool = True  # whether the file itself tells the zone

    def filter(self, keep: pl.Series) -> Times:
        earliest = self.earliest.filter(keep)
        latest = earliest if self.latest is self.earliest else self.latest.filter(keep)
        return Times(earliest, latest, absolute=self.absolute)


class Stamps:
    def __init__(
        self, table: InputTable, names: Sequence[str], options: ReadOptions, note: Callable[[str], None]
    ) -> None:
        self._table, self._options, self._note = table, options, note
        self.names = names
        self.cells = TimeParts(table, names, as_written=bool(options.time_format))
        self.heading = " ".join(f"{name} {table.subheadings.get(name, '')}" for name in names)
        self.header_zone = zone_in(self.heading)
        self.zone = options.input_tz or self.header_zone or options.tz or "UTC"
        self._kinds = kinds_of(names[0], table.first[names[0]]) if len(names) == 1 else Kind(0)
        if Kind.SERIAL in self._kinds and not options.time_format:
            note(
                f"column {names[0]!r} was read as a spreadsheet's day numbers; "
                "if it is not, give --time-format"
            )

    def read(self, chunk: Chunk) -> Times:
        cells, form = self.cells(chunk), self._options.time_format
        if cells.dtype in (pl.Datetime, pl.Date):
            return self._typed(cells)
        if form == "excel" or (not form and Kind.SERIAL in self._kinds):
            milliseconds = ((_counts(cells)[-1] - _SERIAL_OF_1970) * 86_400_000.0).round()
            return self._local(counted_ns(milliseconds, UNIT_NS["ms"]))
        if form in UNIT_NS or (not form and Kind.EPOCH in self._kinds):
            unit = UNIT_NS[form] if form else None
            times = pl.select(pl.coalesce(counted_ns(each, unit) for each in _counts(cells))).to_series()
            return Times(times, times)
        return self._formatted(cells.cast(pl.String), form) if form else self._spelled(cells.cast(pl.String))

    @cached_property
    def _order(self) -> str:
        columns = (self.cells(chunk).cast(pl.String) for chunk in self._table.read())
        return self._options.date_order or date_order.settle(columns, self.heading, self._note)

    def _local(self, readings: pl.Series, zone: str | None = None) -> Times:
        earliest, latest = instants(readings, zone or self.zone, self.zone)
        skipped = None
        if earliest.null_count() > readings.null_count():
            skipped = earliest.is_null() & readings.is_not_null()
        return Times(earliest, latest, skipped, absolute=bool(zone or self.header_zone))

    def _typed(self, cells: pl.Series) -> Times:
        kind = cells.dtype
        unit = UNIT_NS[kind.time_unit] if isinstance(kind, pl.Datetime) else DAY
        readings = counted_ns(cells.to_physical().cast(pl.Int64), unit)
        return self._local(readings, "UTC" if isinstance(kind, pl.Datetime) and kind.time_zone else None)

    def _formatted(self, cells: pl.Series, form: str) -> Times:
        """Reads by the user's format, which is Python's: its `%f` is any fraction, and `%z` takes Z."""
        if "%" not in form:
            raise InvalidValueError(
                f"--time-format must be s, ms, us, ns, excel or like '%d/%m/%Y %H:%M', not {form!r}"
            )
        cells, theirs = clean_text(cells), form.replace("%z", "%#z")
        if fraction := re.search(r"([.,:])%f", theirs):
            if fraction[1] != ".":
                cells = cells.str.replace(rf"^(.*[0-9])[{fraction[1]}]([0-9]+)", "${1}.${2}")
            theirs = theirs.replace(fraction[0], "%.f")
        if re.search("%[HI]", form) and "%M" not in form:
            cells, theirs = cells + " 00", theirs + " %M"
        try:
            readings = _readings(cells, theirs)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InvalidValueError(
                f"--time-format {form!r} cannot be used: {str(error).splitlines()[0]}"
            ) from None
        return self._local(readings, "UTC" if re.search("%[:#]?[zs+]", form) else None)

    def _spelled(self, cells: pl.Series) -> Times:
        """Reads with the spelling of the first cell, the rest with that of the first one left, and so on."""
        rows, left = np.arange(len(cells)), cells
        found: list[tuple[NDArray[np.intp], Times]] = []
        for tidied in (False, True):
            tried: set[Spelling] = set()
            left = spellings.tidy(left) if tidied else left
            while spelling := self._untried(left if tidied else left.head(8), tried):
                tried.add(spelling)
                readings = _readings(left, spelling.format)
                readings = readings + spelling.shift_ns if spelling.shift_ns else readings
                if not found and not readings.has_nulls():
                    return self._local(readings, spelling.zone)
                read = readings.is_not_null().to_numpy()
                found.append((rows[read], self._local(readings.drop_nulls(), spelling.zone)))
                rows, left = rows[~read], left.filter(~read)
        return _gathered(found, len(cells))

    def _untried(self, cells: pl.Series, tried: set[Spelling]) -> Spelling | None:
        for cell in cells.drop_nulls() if len(tried) < _MAX_SPELLINGS else ():
            if len(cell) < 100 and (shape := spellings.shape_of(cell)):
                order = self._order if spellings.needs_order(shape) else "dmy"
                if (spelling := spellings.spelling_of(shape, order)) not in tried:
                    return spelling
        return None


def _gathered(parts: list[tuple[NDArray[np.intp], Times]], height: int) -> Times:
    """Returns the times of `height` rows, from some rows and their times."""
    earliest = pl.repeat(None, height, dtype=pl.Int64, eager=True).alias("time")
    latest, skipped = earliest.clone(), np.zeros(height, bool)
    for rows, times in parts:
        earliest.scatter(rows, times.earliest)
        latest.scatter(rows, times.latest)
        skipped[rows] = times.earliest.is_null().to_numpy()
    return Times(earliest, latest, pl.Series(skipped), all(times.absolute for _, times in parts))


def _readings(cells: pl.Series, form: str) -> pl.Series:
    """Parses local times to nanoseconds. Polars' own nanoseconds wrap around outside 1678 to 2262."""
    coarse = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False).to_physical()
    readings = counted_ns(coarse, 1000)
    if "%9f" in form or ("%.f" in form and cells.str.contains(r"\.[0-9]{7}").any()):
        fine = cells.str.to_datetime(form, time_unit="ns", strict=False, cache=False).to_physical()
        return fine.zip_with(readings.is_not_null(), readings)
    return readings


def _counts(cells: pl.Series) -> list[pl.Series]:
    """Returns the whole numbers among the cells, exactly; and all as floats if there are others."""
    if cells.dtype.is_numeric():
        return [cells.cast(pl.Float64 if cells.dtype.is_float() else pl.Int64, strict=False)]
    whole = cells.cast(pl.Int64, strict=False)
    if whole.null_count() == cells.null_count():
        return [whole]
    cells = clean_text(cells).str.replace(",", ".", literal=True)
    whole, floats = cells.cast(pl.Int64, strict=False), cells.cast(pl.Float64, strict=False)
    return [whole] if whole.null_count() == floats.null_count() else [whole, floats]
