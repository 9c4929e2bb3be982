"""`InputTable`, into which every tabular format is read: named columns in chunks, with line numbers."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import attrs
import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import nearest

MAX_COLUMNS = 10_000
THING_COLUMNS = ("thing", "entity_id")  # the first that a table has names its things
EXACT_FLOATS = 2**53  # from here on, a float does not hold every whole number


@attrs.frozen
class Chunk:
    """Rows of a table. `broken` has the line and the cause of each row that could not be cut into cells."""

    lines: pl.Series
    columns: Mapping[str, pl.Series]
    done: float
    broken: Sequence[tuple[int, str]] = ()

    def __getitem__(self, name: str) -> pl.Series:
        """Returns a column, empty if these rows lack it."""
        if name in self.columns:
            return self.columns[name].alias("cell")
        return pl.Series("cell", [None] * len(self.lines), pl.String)

    def filter(self, keep: pl.Series) -> Chunk:
        columns = {name: cells.filter(keep) for name, cells in self.columns.items()}
        return Chunk(self.lines.filter(keep), columns, self.done)


@attrs.frozen
class Floats:
    """Columns of bare decimal fractions."""

    names: Collection[str] = ()
    decimal_comma: bool = False


@attrs.frozen(slots=False, kw_only=True)
class InputTable:
    """A file's rows as named columns, which can be read any number of times.

    `read` starts from the first row at each call. `read_floats` is the same but quicker, as it may give the
    columns that it is told as floats rather than as text.

    `subheadings` is the text between the header and the data, and `units` the units that the file states, by
    column. `preamble` holds the filled cells of each row above the data, which a logger that restarts writes
    again. `index` names a column of row labels.
    """

    read: Callable[[], Iterator[Chunk]]
    read_floats: Callable[[Floats], Iterator[Chunk]] | None = None
    place: str = "line"
    subheadings: Mapping[str, str] = attrs.Factory(dict)
    units: Mapping[str, str] = attrs.Factory(dict)
    preamble: frozenset[tuple[str, ...]] = frozenset()
    index: str | None = None
    separator: str | None = None

    @cached_property
    def first(self) -> Chunk:
        """The rows by which the columns are judged."""
        for chunk in self.read():
            if len(chunk.lines):
                return chunk
            for line, cause in chunk.broken:
                raise InvalidValueError(f"{self.place} {line}: {cause}")
        raise InvalidValueError("it has no data rows")

    def column(self, asked: str, option: str) -> str:
        """Returns the column that an option names, whatever its case."""
        names = list(self.first.columns)
        for same in (str, str.casefold):
            for name in names:
                if same(name) == same(clean_name(asked)):
                    return name
        raise InvalidValueError(
            f"{option}: there is no column {asked!r}; the nearest is {nearest(asked, names)!r}"
        )


def clean_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def distinct_names(names: Iterable[str]) -> list[str]:
    """Returns a name for each column: `column 3` for a blank one, and `temp (2)` for a second `temp`."""
    taken: dict[str, int] = {}
    for number, written in enumerate(names, 1):
        name = base = clean_name(written) or f"column {number}"
        while name in taken:
            taken[base] += 1
            name = f"{base} ({taken[base]})"
        taken[name] = 1
    return list(taken)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InvalidValueError(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def greatest_size(numbers: pl.Series) -> float:
    """Returns the greatest absolute value, or 0 if there is none."""
    ends = (numbers.min(), numbers.max())
    return max((abs(each) for each in ends if isinstance(each, int | float)), default=0)


def clean_text(cells: pl.Series) -> pl.Series:
    """Returns cells as text without padding, spelled alike on every system. A blank one is null."""
    text = pl.first().cast(pl.String).str.replace_all("[\xa0\u202f]", " ").str.strip_chars()
    return cells.to_frame().select(text.str.normalize("NFC").replace("", None)).to_series()


def plainly_fractions(texts: pl.Series, stored: pl.Series) -> pl.Series:
    """Pads the `stored` numbers among `texts`, so that 1.234 (now 1.2340) is not read as thousands."""
    return texts.str.replace(r"^-?[0-9]{1,3}\.[0-9]{3}$", "${0}0").zip_with(stored, texts)
