"""The ids of things, of their properties (series) and of the shapes of updates (layouts).

Ids are never used again, and a deleted thing keeps its names, since closed entries still refer to them.
"""

from collections.abc import Iterable, Sequence
from itertools import count, repeat, takewhile
from typing import Annotated

import attrs
import numpy as np
from sortedcontainers import SortedDict

from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.table import Table
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.globs import literal_prefix, matches

MAX_PROPERTIES = 1_000_000
MAX_LAYOUTS = 1 << 24


@attrs.frozen
class Define:
    """New ids: (thing, name), (series, thing, name) and (layout, thing, series, kinds)."""

    things: list[tuple[int, str]] = attrs.Factory(list)
    series: list[tuple[int, int, str]] = attrs.Factory(list)
    layouts: list[tuple[int, int, Sequence[int], Sequence[int]]] = attrs.Factory(list)

    def __bool__(self) -> bool:
        return bool(self.things or self.series or self.layouts)


@attrs.define(eq=False, slots=False)
class SeriesTable(Table):
    """By series: its thing, the id of its property's name, and whether the thing still exists."""

    thing: Array
    name: Array
    live: Annotated[Array, False]


@attrs.define(eq=False, slots=False)
class Layouts(Table):
    """By layout: its thing, its number of columns, and where they start in `LayoutColumns`."""

    thing: Array
    width: Array
    offset: Array


@attrs.define(eq=False, slots=False)
class LayoutColumns(Table):
    """The columns of all layouts, end to end."""

    series: Array
    kind: Annotated[Array, np.uint8(0)]


class Catalog:
    def __init__(self) -> None:
        self.thing_names: list[str] = []
        self.thing_ids: SortedDict[str, int] = SortedDict()  # of the things that are not deleted
        self.properties: list[dict[str, int]] = []  # by thing
        self.property_names: list[str] = []
        self.series = SeriesTable.blank()
        self.layouts = Layouts.blank()
        self.columns = LayoutColumns.blank()
        self.series_count = self.layout_count = self.live_count = self._column_count = 0
        self._name_ids: dict[str, int] = {}
        self._last_columns: dict[int, tuple[Array, tuple[Array, Array]]] = {}  # by width

    def define(self, new: Define) -> None:
        for thing, name in new.things:
            self._reach(thing)
            self.thing_names[thing] = name
            self.thing_ids[name] = thing
        if new.series:
            self._add_series(new.series)
        for layout, thing, series, kinds in new.layouts:
            first, self._column_count = self._column_count, self._column_count + len(series)
            self.layout_count = max(self.layout_count, layout + 1)
            self.layouts = layouts = self.layouts.grown(self.layout_count)
            layouts.thing[layout], layouts.width[layout], layouts.offset[layout] = thing, len(series), first
            self.columns = self.columns.grown(self._column_count)
            self.columns.series[first : self._column_count] = series
            self.columns.kind[first : self._column_count] = kinds

    def _reach(self, thing: int) -> None:
        while len(self.thing_names) <= thing:
            self.thing_names.append("")
            self.properties.append({})

    def _add_series(self, new: list[tuple[int, int, str]]) -> None:
        rows = slice(new[0][0], new[-1][0] + 1)  # a draft numbers them in a row
        self.series_count = max(self.series_count, rows.stop)
        self.live_count += len(new)
        self.series = table = self.series.grown(self.series_count)
        _, things, names = zip(*new, strict=True)
        self._reach(max(things))
        for series, thing, name in new:
            if name not in self._name_ids:
                self._name_ids[name] = len(self.property_names)
                self.property_names.append(name)
            self.properties[thing][self.property_names[self._name_ids[name]]] = series
        table.thing[rows], table.name[rows] = things, [self._name_ids[name] for name in names]
        table.live[rows] = True

    def delete(self, thing: int) -> None:
        self.series.live[self.series_of([thing])] = False
        self.live_count -= len(self.properties[thing])
        self.properties[thing] = {}
        if self.thing_ids.get(self.thing_names[thing]) == thing:
            del self.thing_ids[self.thing_names[thing]]

    def series_of(self, things: Iterable[int]) -> Array:
        series = np.array([each for thing in things for each in self.properties[thing].values()], np.int64)
        series.sort()
        return series

    def layouts_of(self, name: str) -> dict[tuple[tuple[str, ...], tuple[int, ...]], int]:
        """Returns a thing's layouts, by their names and kinds."""
        found = {}
        if (thing := self.thing_ids.get(name)) is not None:
            for layout in np.flatnonzero((self.layouts.thing == thing) & (self.layouts.width > 0)).tolist():
                columns = self.columns[self.layouts.offset[layout] :][: self.layouts.width[layout]]
                names = tuple(self.property_names[each] for each in self.series.name[columns.series])
                found[names, tuple(columns.kind.tolist())] = layout
        return found

    def matching(self, patterns: Iterable[str]) -> list[int]:
        found = set()
        for pattern in patterns:
            prefix = literal_prefix(pattern)
            names = self.thing_ids.irange(prefix, prefix if prefix == pattern else None)
            for name in takewhile(lambda name: name.startswith(prefix), names):  # noqa: B023
                if matches(pattern, name):
                    found.add(self.thing_ids[name])
        return sorted(found)

    def dump(self) -> SavedCatalog:
        return SavedCatalog(
            list(self.thing_names),
            np.array(self.thing_ids.values(), np.int64),
            list(self.property_names),
            self.series[: self.series_count].copy(),
            self.layouts[: self.layout_count],
            self.columns[: self._column_count],
        )

    @classmethod
    def load(cls, saved: SavedCatalog) -> Catalog:
        self = cls()
        self.thing_names, self.property_names = saved.thing_names, saved.property_names
        self.thing_ids.update((self.thing_names[thing], thing) for thing in saved.live_things.tolist())
        self._name_ids = {name: index for index, name in enumerate(self.property_names)}
        self.series, self.layouts, self.columns = saved.series, saved.layouts, saved.columns
        self.series_count, self.layout_count = len(self.series), len(self.layouts)
        self._column_count = len(self.columns)
        self.properties = [{} for _ in self.thing_names]
        ids = np.flatnonzero(self.series.live)
        self.live_count, live = len(ids), self.series[ids]
        for series, thing, name in zip(ids.tolist(), live.thing.tolist(), live.name.tolist(), strict=True):
            self.properties[thing][self.property_names[name]] = series
        return self

    def columns_of(self, layouts: Array, width: int) -> tuple[Array, Array]:
        """Returns the series and the kinds of layouts of one width, each as [column, layout].

        The last result is cached: a steady fleet has the same layouts in each fold, and its blocks then share
        the arrays.
        """
        last = self._last_columns.get(width)
        if last is None or not np.array_equal(last[0], layouts):
            columns = self.layouts.offset[layouts][:, None] + np.arange(width)
            last = self._last_columns[width] = (
                layouts,
                (self.columns.series[columns].T, self.columns.kind[columns].T),
            )
        return last[1]


@attrs.frozen(eq=False)
class SavedCatalog:
    thing_names: list[str]
    live_things: Array
    property_names: list[str]
    series: SeriesTable
    layouts: Layouts
    columns: LayoutColumns


class Draft:
    """Looks ids up, and collects the missing ones in `new`.

    The catalog changes only when `new` is applied, so a call that fails leaves nothing behind.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.new = Define()
        self._catalog = catalog
        self._things: dict[str, int] = {}
        self._series: dict[int, dict[str, int]] = {}  # by thing

    def thing(self, name: str) -> int:
        thing = self._catalog.thing_ids.get(name, self._things.get(name))
        if thing is None:
            thing = self._things[name] = len(self._catalog.thing_names) + len(self._things)
            self.new.things.append((thing, name))
        return thing

    def series(self, thing: int, names: Sequence[str]) -> list[int]:
        catalog, new = self._catalog, self.new.series
        known = catalog.properties[thing] if thing < len(catalog.properties) else {}
        try:
            return [known[name] for name in names]
        except KeyError:
            drafted = self._series.setdefault(thing, {})
        missing = [name for name in dict.fromkeys(names) if name not in known and name not in drafted]
        if len(missing) > (room := MAX_PROPERTIES - catalog.live_count - len(new)):
            extra = missing[room]
            raise InvalidValueError(
                f"a recorder holds {MAX_PROPERTIES:,} properties at most, and {extra!r} would be one more"
            )
        first = catalog.series_count + len(new)
        drafted.update(zip(missing, count(first)))
        new += zip(count(first), repeat(thing), missing)
        return [known[name] if name in known else drafted[name] for name in names]

    def layout(self, thing: int, names: Sequence[str], kinds: Sequence[int]) -> int:
        layout = self._catalog.layout_count + len(self.new.layouts)
        if layout >= MAX_LAYOUTS:
            raise InvalidValueError(f"a recorder tells {MAX_LAYOUTS:,} shapes of update apart at most")
        self.new.layouts.append((layout, thing, self.series(thing, names), kinds))
        return layout
