"""What kind of time a column holds, judged by a sample of its cells and by its name."""

import enum
import re
from collections.abc import Callable

import polars as pl

from thinghistory.formats.timestamps import spellings
from thinghistory.formats.timestamps.epochs import EARLIEST_GUESS
from thinghistory.formats.timestamps.names import DATE_WORDS, is_time_name, words

MIDNIGHT = r"[T ](?:00?:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)$"

_SAMPLED = 24


class Kind(enum.Flag):
    STAMP = enum.auto()  # a date with a time of day
    DATE = enum.auto()
    CLOCK = enum.auto()
    EPOCH = enum.auto()
    RECENT = enum.auto()  # an epoch from 2001 to 2064, which is unlikely to be anything else
    SERIAL = enum.auto()  # a spreadsheet's count of days


def kinds_of(name: str, cells: pl.Series) -> Kind:
    """Returns every kind that at least half of the cells fit: 10.10.10 is a date and a time of day."""
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        return Kind(0)
    cells = cells.drop_nulls()
    sample = cells.gather_every(len(cells) // _SAMPLED + 1).cast(pl.String)
    texts = [text for cell in sample if (text := cell.strip()[:100])]
    numbers = [
        float(text.replace(",", "."))
        for text in texts
        if re.fullmatch(r"\d+(?:[.,]\d*)?(?:[eE]\+?\d+)?", text, re.A)
    ]

    def most(fits: Callable[[str], object]) -> bool:
        return bool(texts) and sum(bool(fits(text)) for text in texts) * 2 >= len(texts)

    compact = most(str.isdigit) and all(_is_compact(text) for text in texts if text.isdigit())
    if len(numbers) * 2 > len(texts) and not compact:
        return _numeric_kind(name, sorted(numbers)[len(numbers) // 2])
    texts = [spellings.tidy_one(text) for text in texts]
    kinds = Kind.CLOCK if most(spellings.is_clock) and not most(str.isdigit) else Kind(0)
    if most(spellings.shape_of):
        timed = (
            shape.groupdict().get("H") and not re.search(MIDNIGHT, text)
            for text in texts
            if (shape := spellings.shape_of(text))
        )
        kinds |= Kind.STAMP if any(timed) else Kind.DATE
    return kinds


def is_half_column(cells: pl.Series) -> bool:
    """Returns whether most of the first cells say AM or PM."""
    first = cells.head(9).to_list() if cells.dtype == pl.String else []
    halves = [spellings.is_half_of_day(cell) for cell in first if cell]
    return sum(halves) * 2 > len(halves)


def _is_compact(digits: str) -> bool:
    """Returns whether they spell a time, as 20240501 and 202405011030 do."""
    return len(digits) >= 8 and bool(spellings.shape_of(spellings.tidy_one(digits)))


def _numeric_kind(name: str, typical: float) -> Kind:
    if typical >= EARLIEST_GUESS:
        recent = any(10**9 <= typical / 1000**power < 3 * 10**9 for power in range(4))
        return Kind.EPOCH | Kind.RECENT if recent else Kind.EPOCH
    dated = words(name) & (DATE_WORDS - {"data", "tag"} | {"timestamp", "datetime"})
    if 30_000 < typical < 60_000 and is_time_name(name) and (dated or round(typical, 3) != typical):
        return Kind.SERIAL
    return Kind(0)
