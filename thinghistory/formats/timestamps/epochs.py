"""Numbers that count time from 1970. A count beyond the recorder's range is no time."""

import polars as pl

from thinghistory.core.time.instants import DAY, LIMIT, UNIT_NS
from thinghistory.formats.table import greatest_size

LATEST_NS = LIMIT - 2 * DAY  # what the recorder takes, less a margin for offsets from UTC
EARLIEST_GUESS = 10**8  # as seconds, 1973: a smaller number is likelier to be a duration or a counter


def counted_ns(counts: pl.Series, unit_ns: int | None) -> pl.Series:
    """Returns `counts` (Int64 or Float64) as epoch nanoseconds, null where out of range.

    With no unit, each count takes the one of s, ms, µs and ns that puts it after 1973. Fractions are rounded
    to the microsecond, as floats hold no more.
    """
    if unit_ns and counts.dtype == pl.Int64 and greatest_size(counts) * unit_ns <= LATEST_NS:
        return counts * unit_ns if unit_ns > 1 else counts
    count = pl.col(counts.name)
    unit = pl.lit(unit_ns, pl.Int64)
    if unit_ns is None:
        for each in UNIT_NS.values():
            fits = count >= EARLIEST_GUESS * 10**9 // each
            unit = pl.when(fits).then(pl.lit(each, pl.Int64)).otherwise(unit)
    if counts.dtype.is_float():
        fraction = ((count - count.floor()) * unit / 1000).round().cast(pl.Int64, strict=False) * 1000
        total = count.floor().cast(pl.Int64, strict=False) * unit + fraction
    else:
        total = count * unit
    limit = LATEST_NS // unit
    return counts.to_frame().select(pl.when(count.is_between(-limit, limit)).then(total)).to_series()
