"""Closed entries as columns, and how they are made from cells and from samples."""

from collections.abc import Sequence
from functools import cached_property

import attrs
import numpy as np

from thinghistory.core.aggregates.basic import aggregates_of
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.table import (
    Array,
    Table,
    arrange,
    changes,
    edges_from,
    edges_of,
    integers,
    ranks,
    sizes_of,
    spread,
)
from thinghistory.core.columnar.values import PACKED, no_samples
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.instants import EARLIEST
from thinghistory.core.windows.recipe import BITS, BRACKETS, VALUE, Recipe

INITIAL, REVISED, PARTIAL = 1, 2, 4
VALUE_COLUMNS = ("kind", "bits", "packed")


@attrs.frozen(eq=False, slots=False)
class Entries:
    """`rows` has each entry's thing, start, end, flags and its number of cells. `cells` has, entry by entry,
    each property's series, the keys that it shows, its value, and a column for each aggregate."""

    rows: Table
    cells: Table

    def __len__(self) -> int:
        return len(self.rows.size)

    @cached_property
    def edges(self) -> Array:
        return edges_from(self.rows.size)

    @cached_property
    def weights(self) -> Array:
        """The bytes that all entries before each one take."""
        cell = sum(column.itemsize for column in vars(self.cells).values())
        packed = edges_from(np.where(self.cells.kind == PACKED, self.cells.bits, 0))
        return np.asarray(40 * np.arange(len(self) + 1) + cell * self.edges + packed[self.edges])

    def __getitem__(self, rows: Array | slice) -> Entries:
        if isinstance(rows, slice):
            if rows.stop - rows.start == len(self):
                return self
            return Entries(self.rows[rows], self.cells[self.edges[rows.start] : self.edges[rows.stop]])
        return Entries(self.rows[rows], self.cells[spread(self.edges[:-1][rows], self.rows.size[rows])])

    def flagged(self, flags: Array | int) -> Entries:
        return Entries(self.rows.plus(flags=self.rows.flags | flags), self.cells)

    @staticmethod
    def concat(parts: Sequence[Entries]) -> Entries:
        parts = [part for part in parts if len(part)] or [NO_ENTRIES]
        if len(parts) == 1:
            return parts[0]
        return Entries(
            Table.concat([part.rows for part in parts]), join_cells([part.cells for part in parts])
        )


NO_ENTRIES = Entries(
    integers("thing", "start", "end", "flags", "size"),
    no_samples().only("series", *VALUE_COLUMNS).plus(keys=np.empty(0, np.uint16)),
)


def join_cells(tables: Sequence[Table]) -> Table:
    """Cells that lack an aggregate's column get zeros there. Their keys do not show it."""
    if all(vars(table).keys() == vars(tables[0]).keys() for table in tables):
        return Table.concat(tables)
    dtypes = {name: column.dtype for table in tables for name, column in vars(table).items()}
    return Table.concat(
        [t.plus(**{name: np.zeros(len(t), dtypes[name]) for name in dtypes.keys() - vars(t)}) for t in tables]
    )


def _entries(
    cells: Table, marks: Array, things: Array, start: Array, end: Array | None, recipe: Recipe
) -> Entries:
    edges = edges_of(marks)
    start = start[edges[:-1]]
    end = recipe.windows.end_of(start) if end is None else end[edges[:-1]]
    flags = np.zeros(len(start), np.int64)
    return Entries(
        Table(thing=things[edges[:-1]], start=start, end=end, flags=flags, size=sizes_of(edges)), cells
    )


def from_cells(cells: Table, recipe: Recipe, catalog: Catalog) -> Entries:
    """One entry for each window of each thing, by time and then by thing. The cells are merged."""
    if not len(cells):
        return NO_ENTRIES
    things = catalog.series.thing[cells.series]
    index = arrange(cells.start, things, cells.series)
    cells, things = cells[index], things[index]
    keys, aggregates = recipe.keys_of(catalog, cells.series), aggregates_of(cells, recipe)
    for name, column in aggregates.items():
        if name != "n" and (absent := np.isnan(column)).any():
            keys[absent] &= ~np.uint16(BITS[name])
    shown = cells.only("series", *VALUE_COLUMNS).plus(keys=keys, **aggregates)
    return _entries(shown, changes(cells.start, things), things, cells.start, None, recipe)


def from_current(samples: Table, catalog: Catalog) -> Entries:
    """One entry for each thing, by name, at the time of its newest sample."""
    if not len(samples):
        return NO_ENTRIES
    things, own = ranks(catalog.series.thing[samples.series])
    by_name = np.argsort(np.array([catalog.thing_names[thing] for thing in things.tolist()], object))
    newest = np.full(len(things), EARLIEST)
    np.maximum.at(newest, own, samples.time)
    samples = samples.plus(order=np.argsort(by_name)[own], time=newest[own])
    return from_samples(samples.sorted("order", "series"), Recipe.of(HistoryParameters()), catalog)


def from_samples(samples: Table, recipe: Recipe, catalog: Catalog) -> Entries:
    """One entry for each update. The samples of one update follow one another."""
    things = catalog.series.thing[samples.series]
    keys = recipe.keys_of(catalog, samples.series) & (VALUE | BRACKETS)
    shown = samples.only("series", *VALUE_COLUMNS).plus(keys=keys)
    return _entries(shown, changes(samples.order), things, samples.time, samples.time, recipe)
