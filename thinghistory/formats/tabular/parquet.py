"""A Parquet file as an `InputTable`. The fields of a struct are columns, their names joined with `/`."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.time.instants import UNIT_NS
from thinghistory.formats.table import Chunk, InputTable, check_width, distinct_names

_CELLS_PER_CHUNK = 2_000_000
_PANDAS_INDEX = "__index_level_0__"


def read_table(path: Path) -> InputTable:
    return InputTable(read=lambda: _chunks(path), place="row", index=_PANDAS_INDEX)


def _chunks(path: Path) -> Iterator[Chunk]:
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        width = len(scan.collect_schema())
        check_width(width)
        height, step = scan.select(pl.len()).collect().item(), _CELLS_PER_CHUNK // max(width, 1)
        for start in range(0, height, step):
            frame = scan.slice(start, step).collect()
            names, columns = zip(*(each for cells in frame for each in _flat(cells.name, cells)), strict=True)
            lines = pl.int_range(start + 1, start + frame.height + 1, eager=True)
            named = dict(zip(distinct_names(names), columns, strict=True))
            yield Chunk(lines, named, (start + frame.height) / height)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InvalidValueError(f"it cannot be read as Parquet ({str(error).splitlines()[0]})") from None


def _flat(name: str, cells: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    if cells.dtype == pl.Struct:
        for field in cells.struct.unnest():
            yield from _flat(f"{name}/{field.name}", field)
    elif cells.dtype in (pl.Categorical, pl.Enum, pl.Null):
        yield name, cells.cast(pl.String)
    elif isinstance(cells.dtype, pl.Decimal) and cells.dtype.scale:
        yield name, cells.cast(pl.Float64)
    elif cells.dtype.is_decimal() or str(cells.dtype).endswith("Int128"):  # as text, they keep every digit
        yield name, cells.cast(pl.String)
    elif isinstance(cells.dtype, pl.Duration):
        seconds = cells.to_physical().to_numpy() / (UNIT_NS["s"] // UNIT_NS[cells.dtype.time_unit])
        yield name, pl.Series(seconds, nan_to_null=True)
    else:
        yield name, cells
