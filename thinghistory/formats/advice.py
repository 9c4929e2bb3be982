"""Signs in a table's first rows that an option is missing. They lead to notes, and never change a result."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice

import polars as pl

from thinghistory.formats.time_names import words
from thinghistory.formats.zones import names_zone

_ROWS = 5000
_COLUMNS = 50


def thing_column(columns: Mapping[str, pl.Series], times: pl.Series) -> str | None:
    """A column that tells apart rows of equal time, as in a file with a row for each sensor."""
    step = len(times) // _ROWS + 1  # whole instants from all over: the rows may be sorted by sensor
    sampled = times.hash() % step == 0
    times = times.filter(sampled)
    if times.n_unique() * 1.5 > len(times):
        return None
    for name, every in islice(columns.items(), _COLUMNS):
        cells = every.filter(sampled)
        pairs = pl.DataFrame({"time": times, "cell": cells})
        if 1 < cells.n_unique() <= len(cells) // 2 and pairs.n_unique() > len(cells) * 0.95:
            return name
    return None


def zone(columns: Mapping[str, pl.Series], preamble: Iterable[tuple[str, ...]]) -> str | None:
    """A zone that is named above the header, or in a column of zones."""
    own = (
        cells.head(1) for name, cells in columns.items() if words(name) & {"tz", "zone", "timezone", "offset"}
    )
    texts = (cell for cell in chain(*sorted(preamble), *own) if isinstance(cell, str))
    return next((text for text in texts if names_zone(text)), None)
