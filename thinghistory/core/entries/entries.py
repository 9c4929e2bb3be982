"""Entries as columns, and how they are built from cells and from samples."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Annotated, Any, Self

import attrs
import msgpack
import numpy as np

from thinghistory.core import aggregates
from thinghistory.core.aggregates.aggregate import Context
from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.arrays import (
    Array,
    arrange,
    changes,
    edges_from,
    edges_of,
    ranks,
    sizes_of,
    spread,
)
from thinghistory.core.columnar.samples import Samples, Values
from thinghistory.core.columnar.table import Table
from thinghistory.core.columnar.values import PACKED
from thinghistory.core.history.view import HistoryView
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.grids import Grid
from thinghistory.core.time.instants import EARLIEST
from thinghistory.core.time.spans import Spans
from thinghistory.core.windows.recipe import Recipe

_ROW_BYTES, _PROPERTY_BYTES = 40, 27  # as `max_bytes` counts them, with 8 more for each aggregate


class Results(Table):
    """A column for each aggregate, by name. An absent result is NaN, -1 for a count, or None for states."""

    def __init__(self, columns: dict[str, Array] | None = None) -> None:
        self.__dict__ = columns or {}


def absent_like(result: Array) -> Any:
    return None if result.dtype == object else result.dtype.type(np.nan if result.dtype.kind == "f" else -1)


def is_present(result: Array) -> Array:
    if result.dtype == object:
        return result.astype(bool)
    return np.asarray(result == result if result.dtype.kind == "f" else result >= 0)


@attrs.define(eq=False, slots=False)
class EntryRows(Spans):
    flags: Array
    size: Array  # its number of properties


@attrs.define(eq=False, slots=False)
class Properties(Values):
    """The properties of entries, entry by entry: each one's value, how it is shown, and its aggregates."""

    series: Array
    form: Annotated[Array, np.uint8(0)]
    results: Results

    @staticmethod
    def plain(values: Values, series: Array, recipe: Recipe, catalog: Catalog) -> Properties:
        """Returns properties that have no aggregates."""
        return Properties(
            values.kind, values.bits, values.packed, series, recipe.forms(catalog, series), Results()
        )

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """Joins properties whose aggregates may differ."""
        if any(vars(each.results).keys() != vars(tables[0].results).keys() for each in tables):
            every = {name: column for each in tables for name, column in vars(each.results).items()}
            blanks = {name: absent_like(every[name]) for name in aggregates.in_order(every)}
            tables = [each._with_all(blanks) for each in tables]
        return super().concat(tables)

    def _with_all(self, blanks: dict[str, Any]) -> Self:
        columns = {name: np.full(len(self), blank) for name, blank in blanks.items()} | vars(self.results)
        return attrs.evolve(self, results=Results(columns))


@attrs.frozen(eq=False, slots=False)
class Entries:
    rows: EntryRows
    properties: Properties

    def __len__(self) -> int:
        return len(self.rows.size)

    @cached_property
    def edges(self) -> Array:
        return edges_from(self.rows.size)

    @cached_property
    def byte_offsets(self) -> Array:
        """The bytes that all entries before each one take, and then all of them."""
        own, each = self.properties, _PROPERTY_BYTES + 8 * len(vars(self.properties.results))
        sizes = np.where(own.kind == PACKED, own.bits, 0)
        for result in vars(own.results).values():
            if result.dtype == object:
                sizes[is_present(result)] += np.fromiter(map(len, filter(None, result)), np.int64)
        packed = edges_from(sizes)
        return np.asarray(_ROW_BYTES * np.arange(len(self) + 1) + each * self.edges + packed[self.edges])

    def __getitem__(self, rows: Array | slice) -> Entries:
        if isinstance(rows, slice):
            if rows.stop - rows.start == len(self):
                return self
            return Entries(self.rows[rows], self.properties[self.edges[rows.start] : self.edges[rows.stop]])
        return Entries(self.rows[rows], self.properties[spread(self.edges[:-1][rows], self.rows.size[rows])])

    def flagged(self, flags: Array | int) -> Entries:
        return Entries(attrs.evolve(self.rows, flags=self.rows.flags | flags), self.properties)

    @staticmethod
    def concat(parts: Sequence[Entries]) -> Entries:
        parts = [part for part in parts if len(part)] or [NO_ENTRIES]
        if len(parts) == 1:
            return parts[0]
        return Entries(
            EntryRows.concat([p.rows for p in parts]), Properties.concat([p.properties for p in parts])
        )


NO_ENTRIES = Entries(EntryRows.blank(), Properties.blank())


def _rows(firsts: Array, things: Array, time: Array, grid: Grid | None) -> EntryRows:
    """Returns a row for each marked group of properties: a window of `grid`, or else an instant."""
    edges = edges_of(firsts)
    start = time[edges[:-1]]
    end = grid.end_of(start) if grid else start
    return EntryRows(things[edges[:-1]], start, end, np.zeros(len(start), np.int64), sizes_of(edges))


@np.errstate(all="ignore")
def from_cells(cells: Cells, recipe: Recipe, view: HistoryView) -> Entries:
    """Returns an entry for each window of each thing, by time and then by thing. The cells must be merged."""
    if not len(cells):
        return NO_ENTRIES
    catalog, context = view.catalog, Context(recipe.rules, view)
    things = catalog.series.thing[cells.series]
    index = arrange(cells.start, things, cells.series)
    cells, things = cells[index], things[index]
    results = {each.name: each.finish(cells, context) for each in recipe.aggregates}
    if (omitted := recipe.omitted(catalog, cells.series)) is not None:
        for marks, each in zip(omitted.T, recipe.aggregates, strict=True):
            result = results[each.name] = np.where(marks, absent_like(results[each.name]), results[each.name])
            if each.by_state:
                _keep_wanted_states(result, cells.series, each.suffix, recipe, catalog)
    properties = attrs.evolve(
        Properties.plain(cells, cells.series, recipe, catalog), results=Results(results)
    )
    return Entries(_rows(changes(cells.start, things), things, cells.start, recipe.grid), properties)


def _keep_wanted_states(result: Array, series: Array, suffix: str, recipe: Recipe, catalog: Catalog) -> None:
    wants = cache(recipe.wants_state)
    for row in np.flatnonzero(is_present(result)).tolist():
        name, states = catalog.property_names[catalog.series.name[series[row]]], msgpack.unpackb(result[row])
        kept = {state: amount for state, amount in states.items() if wants(name, suffix, state)}
        result[row] = msgpack.packb(kept) if kept else None


def with_empty(entries: Entries, windows: Spans) -> Entries:
    """Adds an entry with no values for each of the sorted windows that has none."""
    found = windows.find(entries.rows.thing, entries.rows.start)
    if not len(empty := windows[np.delete(np.arange(len(windows)), found[found >= 0])]):
        return entries
    zeros = np.zeros(len(empty), np.int64)
    rows = EntryRows.concat([entries.rows, EntryRows(empty.thing, empty.start, empty.end, zeros, zeros)])
    return Entries(rows[arrange(rows.start, rows.thing)], entries.properties)


def from_samples(samples: Samples, recipe: Recipe, catalog: Catalog) -> Entries:
    """Returns an entry for each update. The samples of one update must follow one another."""
    rows = _rows(changes(samples.order), catalog.series.thing[samples.series], samples.time, None)
    return Entries(rows, Properties.plain(samples, samples.series, recipe, catalog))


def from_current(samples: Samples, catalog: Catalog) -> Entries:
    """Returns an entry for each thing, by name, at the time of its newest sample."""
    if not len(samples):
        return NO_ENTRIES
    things, own = ranks(catalog.series.thing[samples.series])
    by_name = np.argsort(np.array([catalog.thing_names[thing] for thing in things.tolist()], object))
    newest = np.full(len(things), EARLIEST)
    np.maximum.at(newest, own, samples.time)
    samples = attrs.evolve(samples, order=np.argsort(by_name)[own], time=newest[own])
    return from_samples(samples.by_arrival(), Recipe(HistoryParameters()), catalog)
