"""Turns a list of cells (row, name, value) into `Rows`, in memory that grows only with the cells.

Things of one kind share a table, and each thing's rows keep their order.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from thinghistory.core.ingest.rows import Rows

Index = NDArray[np.intp]

_SLOTS_PER_CELL = 8
_FREE_SLOTS = 50_000


@attrs.frozen
class Fields:
    """Cell `i` is in row `rows[i]`, under `names[name_index[i]]`; `rows` ascends.

    `parts` has, for each type, the ascending numbers of its cells and their values.
    """

    names: Sequence[str]
    rows: Index
    name_index: Index
    parts: Sequence[tuple[Index, NDArray[Any]]]

    def without_value(self) -> Index:
        lacking = np.ones(len(self.rows), bool)
        for cells, _ in self.parts:
            lacking[cells] = False
        return np.flatnonzero(lacking)

    def without_rows(self, rows: Index) -> Fields:
        kept = ~np.isin(self.rows, rows)
        number = np.cumsum(kept) - 1
        parts = [(number[cells[kept[cells]]], values[kept[cells]]) for cells, values in self.parts]
        return Fields(self.names, self.rows[kept], self.name_index[kept], parts)


def codes(texts: pl.Series, period: int = 1) -> tuple[Index, list[str]]:
    """Returns the distinct texts, and for each of `texts` its index among them.

    It is quicker if they repeat themselves after each `period`.
    """
    if len(texts) > period and texts[period:].equals(texts[:-period]):
        index, first = codes(texts[:period], period)
        return np.tile(index, len(texts) // period + 1)[: len(texts)], first
    distinct = texts.unique(maintain_order=True)
    return texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.intp), distinct.to_list()


def pivot(things: Sequence[str], thing_index: Index, times: NDArray[Any], cells: Fields) -> list[Rows]:
    if not len(cells.rows):
        return []
    if (table := _filled(cells, len(times))) is not None:
        return [Rows(things, times, dict(zip(cells.names, table.T, strict=True)), thing_index)]
    part, place = np.zeros(len(cells.rows), np.int8), np.zeros(len(cells.rows), np.intp)
    for number, (members, _) in enumerate(cells.parts):
        part[members], place[members] = number, np.arange(len(members))
    tables = []
    for group in _dense_groups(cells, _by_kind(cells, thing_index, len(things))):
        rows = cells.rows[group]
        starts = np.r_[True, rows[1:] != rows[:-1]]
        slots, rows = np.cumsum(starts) - 1, rows[starts]
        columns = {}
        for within in _runs(cells.name_index[group]):
            members = group[within]
            values = _values(cells, part[members], place[members])
            columns[cells.names[cells.name_index[members[0]]]] = _spread(values, slots[within], len(rows))
        present, index = np.unique(thing_index[rows], return_inverse=True)
        tables.append(Rows([things[each] for each in present.tolist()], times[rows], columns, index))
    return tables


def _filled(cells: Fields, height: int) -> NDArray[Any] | None:
    """Returns the values by row and name, if they have one type and each row has all names in order."""
    shape = (height, len(cells.names))
    if len(cells.parts) > 1 or len(cells.rows) != height * len(cells.names):
        return None
    in_order = (cells.name_index.reshape(shape) == np.arange(shape[1])).all()
    in_rows = (cells.rows.reshape(shape) == np.arange(height)[:, None]).all()
    return cells.parts[0][1].reshape(shape) if in_order and in_rows else None


def _runs(keys: Index) -> list[Index]:
    """Returns the positions of each distinct key, ascending."""
    keys = keys.astype(np.min_scalar_type(keys.max()))  # narrow keys get a radix sort
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    return np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)


def _by_kind(cells: Fields, thing_index: Index, thing_count: int) -> list[Index]:
    """Returns the cells, grouped by the first name that their thing has."""
    owners = thing_index[cells.rows]
    first = np.full(thing_count, len(owners))
    np.minimum.at(first, owners, np.arange(len(owners)))
    kinds = _runs(cells.name_index[first[owners]])
    return kinds if len(kinds) * 100 < len(owners) else [np.concatenate(kinds)]


def _dense_groups(cells: Fields, groups: list[Index]) -> Iterator[Index]:
    """Halves each group, between rows, until its table is not mostly empty."""
    for group in groups:
        rows = cells.rows[group]
        starts = np.flatnonzero(rows[1:] != rows[:-1]) + 1
        height, allowed = len(starts) + 1, _SLOTS_PER_CELL * len(group) + _FREE_SLOTS
        if (
            height * len(cells.names) <= allowed
            or height * len(np.unique(cells.name_index[group])) <= allowed
        ):
            yield group
        else:
            yield from _dense_groups(cells, np.split(group, [starts[len(starts) // 2]]))


def _values(cells: Fields, part: NDArray[np.int8], place: Index) -> NDArray[Any]:
    if len(cells.parts) == 1 or (part == part[0]).all():
        alike: NDArray[Any] = cells.parts[part[0]][1][place]
        return alike
    mixed = np.empty(len(part), object)
    for number, (_, values) in enumerate(cells.parts):
        mixed[part == number] = values[place[part == number]]
    return mixed


def _spread(values: NDArray[Any], slots: Index, height: int) -> NDArray[Any]:
    """Returns a column of `height` rows. Of a name that a row has twice, the last value counts."""
    last = np.r_[slots[1:] != slots[:-1], True]
    if not last.all():
        values, slots = values[last], slots[last]
    if len(slots) == height:
        return values
    column, empty = np.zeros(height, values.dtype), np.ones(height, bool)
    column[slots], empty[slots] = values, False
    return np.ma.MaskedArray(column, empty)
