"""Exact compression of columns: pcodec for numbers, zlib for packed values."""

import zlib
from typing import Any

import msgpack
import numpy as np
from pcodec import ChunkConfig, standalone

from thinghistory.core.columnar.table import Array, Table, is_nones
from thinghistory.core.columnar.values import FLOAT
from thinghistory.core.history.block import Block

_CONFIG = ChunkConfig(compression_level=6)  # on a page, the default takes thrice the time to save 0.3%


def _squeeze(column: Array) -> bytes:
    """Nothing for an empty column, or one that holds only None."""
    if column.dtype == object:
        cells = [] if is_nones(column) else column.tolist()
        return zlib.compress(msgpack.packb(cells), 1) if any(cells) else b""
    wide = np.ascontiguousarray(column, np.float64 if column.dtype.kind == "f" else np.int64)
    return bytes(standalone.simple_compress(wide, _CONFIG)) if len(wide) else b""


def _expand(data: bytes, dtype: Any, count: int) -> Array:
    if not data:
        return np.empty(count, dtype)
    if np.dtype(dtype) == object:
        return np.fromiter(msgpack.unpackb(zlib.decompress(data)), object, count)
    return np.asarray(standalone.simple_decompress(data), dtype)


def compress_table(table: Table) -> list[Any]:
    return [len(table), [(name, column.dtype.str, _squeeze(column)) for name, column in vars(table).items()]]


def expand_table(stored: list[Any]) -> Table:
    return Table(**{name: _expand(data, dtype, stored[0]) for name, dtype, data in stored[1]})


def compress_page(page: Block) -> list[Any]:
    """Floats are compressed apart from the other kinds: as floats, their decimals are found."""
    is_float, columns = page.kinds == FLOAT, []
    for column, (bits, all_floats) in enumerate(zip(page.bits, is_float.all(axis=1), strict=True)):
        floats, others = (bits, bits[:0]) if all_floats else _parted(bits, page.per_row(is_float[column]))
        packed = b"" if page.packed is None else _squeeze(page.packed[column])
        columns.append((_squeeze(floats.view(np.float64)), _squeeze(others), packed))
    shape = np.concatenate([page.things, np.diff(page.edges), page.series.ravel(), page.kinds.ravel()])
    return [len(page.things), _squeeze(shape), _squeeze(page.time), _squeeze(page.order), columns]


def _parted(column: Array, marks: Array) -> tuple[Array, Array]:
    return column[marks], column[~marks]


def expand_page(stored: list[Any], series: Array | None) -> Block | None:
    """With `series`, only the columns that hold one of those."""
    runs, shape, time, order, columns = stored
    things, sizes, *cells = _expand(shape, np.int64, 0).reshape(-1, runs)
    ids, kinds = np.reshape(cells, (2, len(columns), runs))
    wanted = np.arange(len(columns)) if series is None else np.flatnonzero(np.isin(ids, series).any(axis=1))
    if not len(wanted):
        return None
    edges = np.append(0, np.cumsum(sizes))
    bits = np.empty((len(wanted), edges[-1]), np.int64)
    packed = np.empty(bits.shape, object) if any(columns[column][2] for column in wanted) else None
    for row, column in enumerate(wanted):
        floats, others, texts = columns[column]
        is_float = np.repeat(kinds[column] == FLOAT, sizes)
        bits[row, is_float if others else slice(None)] = _expand(floats, np.float64, 0).view(np.int64)
        if others:
            bits[row, ~is_float] = _expand(others, np.int64, 0)
        if packed is not None:
            packed[row] = _expand(texts, object, edges[-1])
    rows = _expand(time, np.int64, 0), _expand(order, np.int64, 0), bits, packed
    return Block(things, ids[wanted], kinds[wanted].astype(np.uint8), edges, *rows)
