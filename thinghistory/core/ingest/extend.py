"""Validates the tables given to `extend`, and copies them into blocks."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from typing import Any

import attrs
import numpy as np

from thinghistory.core import checks
from thinghistory.core.catalog import Draft
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, is_sorted
from thinghistory.core.columnar.values import ABSENT, BOOL, FLOAT, INT, PACKED, UINT
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.history.block import Block, sort_rows
from thinghistory.core.ingest.rows import Rows
from thinghistory.core.time.instants import instants_ns

_DTYPE_KINDS = {float: "f", int: "i", bool: "b"}


@attrs.frozen(eq=False)
class _Column:
    name: str
    kind: int | Array  # of every item, or of each
    bits: Array
    packed: Array | None = None


@attrs.frozen(eq=False)
class PendingBlock:
    """A block that still has names in place of ids, and row numbers in place of orders."""

    things: list[str]  # [run]
    names: list[str]  # [column]
    kinds: list[int]  # [column]
    rows: tuple[Array, Array, Array, Array, Array | None]

    def block(self, draft: Draft, first_order: int) -> Block:
        """Builds the `Block`. It changes `order`, so call it once."""
        things = [draft.thing(name) for name in self.things]
        series = np.array([draft.series(thing, self.names) for thing in things], np.int64).T
        kinds = np.repeat(np.array(self.kinds, np.uint8)[:, None], len(things), axis=1)
        edges, time, order, bits, packed = self.rows
        order += first_order
        return Block(np.array(things, np.int64), series, kinds, edges, time, order, bits, packed)


def pending_blocks(tables: Sequence[Rows]) -> list[PendingBlock]:
    pending: list[PendingBlock] = []
    count = 0
    for table in tables:
        if not isinstance(table, Rows):
            raise InvalidTypeError(f"extend takes Rows or frames, not {type(table).__name__}")
        time = instants_ns(table.times)
        things, index = _things(table, len(time))
        columns = [_column(name, items, len(time)) for name, items in named_columns(table.columns)]
        for rows, group in _groups(columns) if len(time) else ():
            order = np.arange(count, count + len(time))[rows]
            pending.append(
                _pending_block(things, None if index is None else index[rows], time[rows], order, group)
            )
        count += len(time)
    return pending


def _things(table: Rows, count: int) -> tuple[list[str], Array | None]:
    if isinstance(table.things, str):
        return [checks.name(table.things, "a thing's name")], None
    names = [checks.name(name, "a thing's name") for name in table.things]
    index = np.arange(len(names)) if table.thing_index is None else np.asarray(table.thing_index)
    if index.shape != (count,):
        raise InvalidValueError(f"there are {count} times, but things for {index.size} rows")
    if count and (index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= len(names)):
        raise InvalidValueError(f"thing_index must hold positions in the list of {len(names)} things")
    return names, index.astype(np.int64)


def named_columns(columns: Any) -> list[tuple[str, Any]]:
    if isinstance(columns, Mapping):
        names = list(columns)
    elif hasattr(columns, "columns"):
        names = list(getattr(columns, "column_names", columns.columns))
    else:
        raise InvalidTypeError(
            f"columns must be a mapping of arrays or a data frame, not {type(columns).__name__}"
        )
    if len(set(names)) < len(names):
        raise InvalidValueError(f"columns has two named {max(names, key=names.count)!r}")
    return [(checks.name(name, "a property's name"), columns[name]) for name in names]


def _array(items: Any) -> Array:
    """Converts a column to an array. A list keeps each value's type, and a frame's null is `None`."""
    if _needs_objects(items):
        items = items.to_pylist() if hasattr(items, "to_pylist") else items.to_list()
    elif hasattr(getattr(items, "dtype", None), "na_value"):  # pandas' own types
        gaps = np.asarray(items.isna()).tolist()
        items = [None if gap else item for item, gap in zip(items.tolist(), gaps, strict=True)]
    if not isinstance(items, list | tuple | range | deque | ValuesView):
        given: Array = np.asanyarray(items)
        return given
    if len(types := set(map(type, items))) == 1 and (kind := _DTYPE_KINDS.get(types.pop())):
        array = np.array(items)
        if array.dtype.kind == kind:
            return array
    return np.fromiter(items, object, len(items))


def _needs_objects(items: Any) -> bool:
    """Returns whether it is a Polars or Arrow column that has nulls, lists or structs."""
    if not hasattr(items, "null_count"):
        return False
    if callable(items.null_count):
        return bool(items.null_count() or items.dtype.is_nested())
    return bool(items.null_count or items.type.num_fields)


def _column(name: str, items: Any, count: int) -> _Column:
    array = _array(items)
    if array.shape != (count,):
        raise InvalidValueError(
            f"there are {count} times, but the column {name!r} has the shape {array.shape}"
        )
    if hasattr(array, "mask") and (absent := np.ma.getmaskarray(array)).any():
        part = _column(name, np.asarray(array)[~absent], count - int(absent.sum()))
        kinds, bits = np.full(count, ABSENT, np.uint8), np.zeros(count, np.int64)
        kinds[~absent], bits[~absent], packed = part.kind, part.bits, None
        if part.packed is not None:
            (packed := np.empty(count, object))[~absent] = part.packed
        return _Column(name, kinds, bits, packed)
    array = np.asarray(array)
    if array.dtype.kind == "f":
        return _Column(name, FLOAT, array.astype(np.float64, copy=False).view(np.int64))
    if array.dtype.kind in "biu":
        bits = array.astype(np.int64, copy=False)
        if array.dtype.kind == "u" and (bits < 0).any():
            return _Column(name, np.where(bits < 0, UINT, INT), bits)
        return _Column(name, BOOL if array.dtype.kind == "b" else INT, bits)
    if array.dtype.kind not in "OUST":
        raise InvalidTypeError(
            f"the column {name!r} must hold numbers, bools, text or objects, not {array.dtype}"
        )
    return _objects(name, array.astype(object, copy=False))


def _objects(name: str, items: Array) -> _Column:
    """Encodes a column of objects. Floats are converted in bulk, and each distinct text is packed once."""
    kinds, bits = np.full(len(items), FLOAT, np.uint8), np.zeros(len(items), np.int64)
    types, packed = np.fromiter(map(id, map(type, items)), np.intp, len(items)), np.empty(len(items), object)
    floats, texts = types == id(float), types == id(str)
    bits[floats] = items[floats].astype(np.float64).view(np.int64)
    others = ~floats & ~texts
    distinct: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(distinct.__getitem__, items[texts]), np.int64)
    for rows, given, index in (texts, distinct, codes), (others, items[others], slice(None)):
        table = np.array([values.encode(item, name) for item in given], "u1,i8,O")
        kinds[rows], bits[rows], packed[rows] = (table[field][index] for field in ("f0", "f1", "f2"))
    present = np.flatnonzero(np.bincount(kinds))
    return _Column(
        name, int(present[0]) if len(present) == 1 else kinds, bits, packed if PACKED in present else None
    )


def _groups(columns: list[_Column]) -> Iterator[tuple[Array | slice, list[_Column]]]:
    """Yields sets of rows, each with the columns that have one kind throughout them.

    The columns stay in order, since that becomes the order of the series' ids and so of an entry's keys.
    """
    full: list[_Column] = []
    for column in columns:
        if isinstance(column.kind, int):
            full.append(column)
            continue
        if full:
            yield slice(None), full
            full = []
        for kind in np.flatnonzero(np.bincount(column.kind)[:ABSENT]).tolist():
            rows = np.flatnonzero(column.kind == kind)
            packed = column.packed[rows] if kind == PACKED and column.packed is not None else None
            yield rows, [_Column(column.name, kind, column.bits[rows], packed)]
    if full:
        yield slice(None), full


def _pending_block(
    things: list[str], index: Array | None, time: Array, order: Array, columns: list[_Column]
) -> PendingBlock:
    bits, packed = np.stack([column.bits for column in columns]), None
    if any(column.packed is not None for column in columns):
        packed = np.stack([np.empty(len(time), object) if c.packed is None else c.packed for c in columns])
    names, kinds = [column.name for column in columns], [int(column.kind) for column in columns]
    if index is None and is_sorted(time):
        return PendingBlock(things, names, kinds, (np.array([0, len(time)]), time, order, bits, packed))
    runs, rows = sort_rows(
        np.zeros(len(time), np.int8) if index is None else index, time, order, bits, packed
    )
    return PendingBlock([things[run] for run in runs.tolist()], names, kinds, rows)
