"""Turns a column's cells into values: numbers, booleans and text, each cell by itself.

An empty cell and a `--missing` marker are no value. What may surprise the reader of the result is noted.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from thinghistory.formats.numbers.integers import whole_or_text
from thinghistory.formats.numbers.numerals import Numerals
from thinghistory.formats.pivot import codes
from thinghistory.formats.table import EXACT_FLOATS, Floats, clean_text, greatest_size

_LOW_MARKERS = (-127, -200, -999, -999.9, -7999, -9999)
_HIGH_MARKERS = (7999,)
_BOOLEANS = {"true": True, "false": False}

Column = tuple[NDArray[Any], NDArray[np.bool_] | None]  # the values, and where there is none


class ValueReader:
    def __init__(self, numerals: Numerals, missing: Sequence[str]) -> None:
        self._numerals, self._missing_texts = numerals, [*missing]
        markers = pl.Series(missing, dtype=pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
        self._missing_numbers = markers.drop_nulls().to_list()
        self._fractional: set[str] = set()
        self._extremes: dict[str, tuple[float, float]] = {}
        self._markers: Counter[tuple[str, float]] = Counter()
        self._words: dict[str, tuple[int, str]] = {}

    def float_columns(self) -> Floats:
        """Returns the columns that start with plain fractions. Their later whole numbers are floats too."""
        floats = self._numerals.floats()
        self._fractional.update(floats.names)
        return floats

    def values(self, name: str, cells: pl.Series) -> NDArray[Any] | None:
        """Returns the column for `Rows`, or `None` if it has no value."""
        if cells.null_count() == len(cells):
            return None
        read = self._from_text if cells.dtype == pl.String else self._from_typed
        values, empty = read(name, cells)
        if empty is None or not empty.any():
            return values
        return None if empty.all() else np.ma.MaskedArray(values, empty)

    def write_notes(self, note: Callable[[str], None]) -> None:
        self._numerals.note_doubtful_points(self._extremes)
        suspects = defaultdict(list)
        for (name, marker), count in self._markers.items():
            if count > 1 and marker in self._extremes[name]:
                suspects[marker].append(name)
        for marker, names in suspects.items():
            note(
                f"{marker:g} is a repeated extreme of {_listed(names)}; "
                f"if it means no value, give --missing={marker:g}"
            )
        if mixed := [name for name in self._words if name in self._extremes]:
            count = sum(self._words[name][0] for name in mixed)
            note(
                f"{count:,} {'cell' if count == 1 else 'cells'} of {_listed(mixed)} "
                f"had text, such as {self._words[mixed[0]][1][:40]!r}, which aggregates leave out"
            )

    def _from_typed(self, name: str, cells: pl.Series) -> Column:
        if cells.dtype.is_numeric():
            return self._numbers(name, cells)
        empty = cells.is_null().to_numpy()
        if cells.dtype == pl.Boolean:
            return cells.fill_null(False).to_numpy(), empty
        if cells.dtype.is_temporal():
            cells = cells.cast(pl.String)
        return np.fromiter(cells.to_list(), object, len(cells)), empty

    def _from_text(self, name: str, cells: pl.Series) -> Column:
        plain = self._numerals.plain(name, cells)
        if plain and (exact := self._exact(name, *plain)) is not None:
            return self._numbers(name, exact)
        index, distinct = codes(cells.fill_null(""))
        values, empty = self._each(name, clean_text(pl.Series(distinct, dtype=pl.String)), np.bincount(index))
        return values[index], None if empty is None else empty[index]

    def _exact(self, name: str, texts: pl.Series, numbers: pl.Series) -> pl.Series | None:
        """Returns ints until the column has had a fraction, then floats, or None if those lose digits."""
        if name not in self._fractional:
            whole = texts.cast(pl.Int64, strict=False)
            if whole.null_count() == numbers.null_count():
                return whole
        if greatest_size(numbers) >= EXACT_FLOATS and _too_long(texts, numbers).any():
            return None
        self._fractional.add(name)
        return numbers

    def _each(self, name: str, texts: pl.Series, counts: NDArray[np.intp]) -> Column:
        """Returns the values of distinct `texts`, which occur `counts` times."""
        if self._missing_texts:
            texts = texts.set(texts.is_in(self._missing_texts).fill_null(False), None)
        respelled = self._numerals.respelled(name, texts)
        numbers = respelled.cast(pl.Float64, strict=False)
        long = _too_long(respelled, numbers)
        numbers = numbers.set(long, None)
        exact = self._exact(name, respelled.set(long, None), numbers)
        values, empty = self._numbers(name, numbers if exact is None else exact, counts)
        others = (numbers.is_null() & texts.is_not_null()).to_numpy()
        if empty is None or not others.any():
            return values, empty
        words = [
            whole_or_text(digits)
            if is_long and digits.lstrip("+-").isdigit()
            else _BOOLEANS.get(text.lower(), text)
            for text, digits, is_long in zip(
                *(each.filter(others) for each in (texts, respelled, long)), strict=True
            )
        ]
        self._count_words(name, words, counts[others])
        only_booleans = empty.all() and set(map(type, words)) == {bool}
        values = values.astype(bool if only_booleans else object)
        values[others] = words
        if empty.all() and isinstance(words[0], str):
            values[~others] = ""
        return values, empty & ~others

    def _count_words(self, name: str, words: list[Any], counts: NDArray[np.intp]) -> None:
        if texts := [at for at, word in enumerate(words) if isinstance(word, str)]:
            count, example = self._words.get(name, (0, words[texts[0]]))
            self._words[name] = (count + int(counts[texts].sum()), example)

    def _is_missing(self, numbers: pl.Series) -> pl.Series:
        if numbers.dtype.is_integer() and greatest_size(numbers) >= EXACT_FLOATS:  # floats would match others
            small = [
                f"{each:.0f}"
                for each in self._missing_numbers
                if each.is_integer() and abs(each) < EXACT_FLOATS
            ]
            return numbers.cast(pl.String).is_in([*self._missing_texts, *small])
        kind = numbers.dtype if numbers.dtype.is_float() else pl.Float64
        return numbers.cast(kind).is_in(pl.Series(self._missing_numbers).cast(kind).to_list())

    def _numbers(self, name: str, numbers: pl.Series, counts: NDArray[np.intp] | None = None) -> Column:
        if self._missing_numbers:
            numbers = numbers.set(self._is_missing(numbers).fill_null(False), None)
        low, high = numbers.min(), numbers.max()
        if isinstance(low, int | float) and isinstance(high, int | float):
            before = self._extremes.get(name, (low, high))
            self._extremes[name] = (min(low, before[0]), max(high, before[1]))
            for marker in ({low} & {*_LOW_MARKERS}) | ({high} & {*_HIGH_MARKERS}):
                found = (numbers == marker).fill_null(False).to_numpy()
                self._markers[name, marker] += int(found.sum() if counts is None else counts[found].sum())
        if not numbers.has_nulls():
            return numbers.to_numpy(), None
        return numbers.fill_null(0).to_numpy(), numbers.is_null().to_numpy()


def _too_long(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """Marks whole numbers with more digits than a float holds, and codes such as 12E345 that overflow."""
    whole = (numbers.abs() >= EXACT_FLOATS) & texts.str.contains(r"^[+-]?[0-9]+$")
    return (whole | (numbers.is_infinite() & texts.str.contains("[0-9]"))).fill_null(False)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:4])) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
