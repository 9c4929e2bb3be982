"""Numbers as people write them, and whether a column has decimal points or decimal commas.

Only a cell such as 1,234 can be read both ways. Its own column settles that, or else the file's others.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.table import Floats, InputTable

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_GROUP = r"[1-9][0-9]{0,2}"
_POINT = rf"^[+-]?(?:{_GROUP}(?:,[0-9]{{3}})+(?:\.[0-9]*)?|[0-9]*\.[0-9]+{_EXPONENT})$"
_COMMA = rf"^[+-]?(?:{_GROUP}(?:(?:\.[0-9]{{3}})+,[0-9]*|(?:\.[0-9]{{3}}){{1,2}})|[0-9]*,[0-9]+{_EXPONENT})$"
_SPACED = r"^[+-]?[1-9][0-9]{0,2}(?:[ '\u2019\u2009][0-9]{3})+(?:[.,][0-9]+)?$"
_UNIT = r"^[+-]?[0-9][0-9.,]*( ?[%°℃].{0,3}| [\p{L}µ][\p{L}/²³%]{0,6}[23]?)$"
_LOOKALIKES = {"\u2212": "-", "\uff0d": "-", "\uff0e": "."} | {chr(0xFF10 + n): str(n) for n in range(10)}
_JUDGED_ROWS = 2000


def shown_mark(cells: pl.Series) -> str | None:
    """Returns the decimal mark of most of the cells that can be read in one way only."""
    if cells.dtype != pl.String:
        return None
    text = pl.first().str.strip_chars()
    point, comma = text.str.contains(_POINT), text.str.contains(_COMMA)
    points, commas = cells.to_frame().select(p=(point & ~comma).sum(), c=(comma & ~point).sum()).row(0)
    return None if points == commas else "point" if points > commas else "comma"


def _are_bare_fractions(cells: pl.Series, mark: str) -> bool:
    sign = "," if mark == "comma" else "."
    numbers = cells.str.replace(sign, ".", literal=True).cast(pl.Float64, strict=False)
    fractions = cells.str.contains(sign, literal=True).sum()
    return numbers.count() == cells.count() < fractions * 2 and shown_mark(cells) == mark


class Numerals:
    """Reads the numbers in the text columns `names` of a table."""

    def __init__(
        self, table: InputTable, names: Iterable[str], decimal: str | None, note: Callable[[str], None]
    ) -> None:
        self._table, self._names, self._decimal, self._note = table, list(names), decimal, note
        self._marks: dict[str, str] = {}
        self.units: dict[str, str] = {}  # that follow a column's numbers, as written
        self._assumed_point: dict[str, pl.Series] = {}

    def note_doubtful_points(self, read: Iterable[str]) -> None:
        """Notes columns with numbers such as 1.234, which among semicolons or tabs may mean thousands."""
        if self._decimal or self._table.separator not in (";", "\t") or self._file_mark:
            return
        samples = {name: self._table.first[name].head(_JUDGED_ROWS) for name in read}
        if any(map(shown_mark, samples.values())):
            return
        for name, sample in samples.items():
            cells = sample.cast(pl.String).str.strip_chars().drop_nulls()
            doubtful = cells.filter(cells.str.contains(rf"^[+-]?{_GROUP}\.[0-9]{{3}}(?:$| )"))
            likely = self._table.separator == ";" or len(doubtful) < len(cells)
            if len(doubtful) and likely and self._marks.get(name) != "comma":
                self._note(
                    f"{doubtful[0]} in column {name!r} was read as a fraction; "
                    "if the point marks thousands, give --decimal comma"
                )
                return

    def plain(self, name: str, cells: pl.Series) -> tuple[pl.Series, pl.Series] | None:
        """Returns cells that are all bare numbers as text with decimal points and as floats; else None."""
        mark = self._decimal or self._marks.get(name) or self._file_mark
        if mark == "comma":
            if cells.str.contains(".", literal=True).any():
                return None
            cells = cells.str.replace(",", ".", literal=True)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() != cells.null_count():
            return None
        if mark != "comma" and name not in self._assumed_point:
            self._assumed_point[name] = pl.Series(cells.drop_nulls().head(200).to_list(), dtype=pl.String)
        return cells, numbers

    def floats(self) -> Floats:
        """Returns the columns that start with plain fractions in the file's decimal mark, and adopts it."""
        mark = self._decimal or self._file_mark or "point"
        samples = {name: self._table.first[name].head(_JUDGED_ROWS) for name in self._names}
        names = {name for name, cells in samples.items() if _are_bare_fractions(cells, mark)}
        self._marks |= dict.fromkeys(names, mark)
        return Floats(names, decimal_comma=mark == "comma")

    def respelled(self, name: str, texts: pl.Series) -> pl.Series:
        """Returns the cleaned `texts` with each number written as programs write it."""
        texts = self._without_unit(name, texts.str.replace_many(_LOOKALIKES))
        spaced = texts.str.contains(_SPACED).fill_null(False)
        texts = texts.str.replace_all(r"[^-+.,0-9]", "").zip_with(spaced, texts)
        point, comma = (texts.str.contains(each).fill_null(False) for each in (_POINT, _COMMA))
        if not point.any() and not comma.any():
            return texts
        if name not in self._marks and (shown := shown_mark(texts)):
            self._settle(name, shown)
            self._refuse_lone_mark(name, texts.filter(point & comma))
        if (point & comma).any() and self._mark(name, texts.filter(point & comma)[0]) == "point":
            comma &= ~point
        as_point = texts.str.replace_all(",", "", literal=True).zip_with(point, texts)
        return texts.str.replace_many({".": "", ",": "."}).zip_with(comma, as_point)

    def _without_unit(self, name: str, texts: pl.Series) -> pl.Series:
        """Drops the unit from a column such as `21.5 °C`, if its numbers all have the same."""
        if name not in self.units:
            sample = texts.drop_nulls().head(_JUDGED_ROWS)
            units = sample.str.extract(_UNIT).drop_nulls()
            if len(units) * 2 <= len(sample) and len(units) == sample.str.contains("^[+-]?[0-9]").sum():
                return texts  # mostly words such as `unavailable` so far: later rows will tell
            self.units[name] = units[0] if len(units) * 2 > len(sample) and units.n_unique() == 1 else ""
            if len(units) * 2 > len(sample) and units.n_unique() > 1:
                found = " and ".join(repr(unit.strip()) for unit in units.unique(maintain_order=True)[:2])
                self._note(
                    f"column {name!r} mixes units, such as {found}, so it is text, which aggregates "
                    "leave out; export it in one unit"
                )
        return texts.str.strip_suffix(self.units[name]) if self.units[name] else texts

    def _settle(self, name: str, mark: str) -> None:
        before = self._assumed_point.get(name)
        if mark == "comma" and not self._decimal and before is not None and before.str.contains(_COMMA).any():
            if not shown_mark(before):
                raise self._unsettled(name, before.filter(before.str.contains(_COMMA))[0])
            mark = "point"
        self._marks[name] = mark

    def _refuse_lone_mark(self, name: str, doubtful: pl.Series) -> None:
        """Refuses to let one cell settle the decimal mark.

        A stray -999.9 among decimal commas would turn 1,234 into thousands.
        """
        other, sign = ("comma", ",") if self._marks[name] == "point" else ("point", ".")
        thousands = doubtful.filter(doubtful.str.contains(sign, literal=True))
        if self._decimal or thousands.is_empty():
            return
        if any(shown_mark(self._table.first[each].head(_JUDGED_ROWS)) == other for each in self._names):
            raise self._unsettled(name, thousands[0])

    def _mark(self, name: str, example: str) -> str:
        if self._decimal or name in self._marks:
            return self._decimal or self._marks[name]
        as_fraction = "comma" if "," in example else "point"
        usual = self._file_mark or ("comma" if self._table.separator == ";" and "," in example else "point")
        if usual == as_fraction:
            return usual
        mark = self._marks_anywhere.get(name)
        if mark is None:
            others = set(self._marks_anywhere.values())
            if len(others) != 1:
                raise self._unsettled(name, example)
            if (mark := others.pop()) != as_fraction:
                self._note(
                    f"{example} in column {name!r} was read as thousands, as other columns have "
                    f"a decimal {mark}; if it is a fraction, give --decimal {as_fraction}"
                )
        self._marks[name] = mark
        return mark

    @cached_property
    def _file_mark(self) -> str | None:
        """The mark in the first rows, if they show one alone."""
        columns = [self._table.first[name].head(_JUDGED_ROWS) for name in self._names]
        texts = [cells for cells in columns if cells.dtype == pl.String]
        if not texts or not pl.concat(texts).str.contains(",", literal=True).any():
            return None
        shown = set(map(shown_mark, texts)) - {None}
        return shown.pop() if len(shown) == 1 else None

    @cached_property
    def _marks_anywhere(self) -> dict[str, str]:
        marks: dict[str, str] = {}
        for chunk in self._table.read():
            marks |= {
                name: mark for name in self._names if name not in marks and (mark := shown_mark(chunk[name]))
            }
        return marks

    @staticmethod
    def _unsettled(name: str, example: str) -> InvalidValueError:
        return InvalidValueError(
            f"{example} in column {name!r} may be a fraction or thousands; "
            "give --decimal comma or --decimal point"
        )
