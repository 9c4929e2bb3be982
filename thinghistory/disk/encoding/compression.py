"""Exact compression of columns: pcodec for numbers, zlib for packed values."""

import zlib
from typing import Any

import msgpack
import numpy as np
from pcodec import ChunkConfig, standalone

from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.table import Table, is_nones
from thinghistory.core.columnar.values import FLOAT
from thinghistory.core.history.block import Block
from thinghistory.disk.encoding import schema

_CONFIG = ChunkConfig(compression_level=6)  # on a page, the default takes thrice the time to save 0.3%


def _compress(column: Array) -> bytes:
    """Compresses a column. One that is empty, or holds only None, takes no bytes."""
    if column.dtype == object:
        items = [] if is_nones(column) else column.tolist()
        return zlib.compress(msgpack.packb(items), 1) if any(items) else b""
    wide = np.ascontiguousarray(column, np.float64 if column.dtype.kind == "f" else np.int64)
    return bytes(standalone.simple_compress(wide, _CONFIG)) if len(wide) else b""


def _expand(data: bytes, dtype: Any, count: int) -> Array:
    if not data:
        return np.empty(count, dtype)
    if np.dtype(dtype) == object:
        return np.fromiter(msgpack.unpackb(zlib.decompress(data)), object, count)
    return np.asarray(standalone.simple_decompress(data), dtype)


def compress_table(table: Table) -> list[Any]:
    columns = schema.FORMS[type(table)].dump(table)
    return [len(table), [(name, column.dtype.str, _compress(column)) for name, column in columns.items()]]


def expand_table[T: Table](kind: type[T], stored: list[Any]) -> T:
    return schema.load(kind, {name: _expand(data, dtype, stored[0]) for name, dtype, data in stored[1]})


def compress_page(page: Block) -> list[Any]:
    """Compresses a block. Floats are kept apart from the other kinds, so that pcodec finds their decimals."""
    is_float, columns = page.kinds == FLOAT, []
    for column, (bits, all_floats) in enumerate(zip(page.bits, is_float.all(axis=1), strict=True)):
        floats, others = (bits, bits[:0]) if all_floats else _parted(bits, page.per_row(is_float[column]))
        packed = b"" if page.packed is None else _compress(page.packed[column])
        columns.append((_compress(floats.view(np.float64)), _compress(others), packed))
    shape = np.concatenate([page.things, np.diff(page.edges), page.series.ravel(), page.kinds.ravel()])
    return [len(page.things), _compress(shape), _compress(page.time), _compress(page.order), columns]


def _parted(column: Array, marks: Array) -> tuple[Array, Array]:
    return column[marks], column[~marks]


def expand_page(stored: list[Any], series: Array | None) -> list[Block]:
    """Decompresses a block; with `series`, only their samples."""
    runs, shape, time, order, columns = stored
    things, sizes, *items = _expand(shape, np.int64, 0).reshape(-1, runs)
    ids, kinds = np.reshape(items, (2, len(columns), runs))
    wanted = np.arange(len(columns)) if series is None else np.flatnonzero(np.isin(ids, series).any(axis=1))
    if not len(wanted):
        return []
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
    page = Block(things, ids[wanted], kinds[wanted].astype(np.uint8), edges, *rows)
    return [page] if series is None else page.of_series(series)
