"""Recipes: what parameters mean for computing. One has the grid, the aggregates and each property's keys."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import attrs
import numpy as np

from thinghistory.core import aggregates
from thinghistory.core.aggregates.aggregate import Rules
from thinghistory.core.aggregates.basic import N
from thinghistory.core.aggregates.carrying import Carrying
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.arrays import Array, distinct
from thinghistory.core.columnar.table import Table
from thinghistory.core.globs import matches
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.grids import Grid, Single, grid_for
from thinghistory.core.time.instants import LATEST
from thinghistory.core.time.zones import zone

SHOWS_VALUE, IN_BRACKETS = 1, 2  # the bits of a property's `form`

_FIELDS = (
    *("properties", "properties_to_exclude", "compute", "max_hold", "meter", "changes_only"),
    *("sampling_window", "cooldown_period", "timezone", "window_offset", "report_unchanged_properties"),
)


@lru_cache(maxsize=256)
def computing_part(parameters: HistoryParameters) -> HistoryParameters:
    """Returns the parameters without those for delivery. Where these are equal, a feed can be shared."""
    return HistoryParameters(**{name: getattr(parameters, name) for name in _FIELDS})


@attrs.define(eq=False, slots=False)
class _Choices(Table):
    """The keys that a property gives, by the id of its name."""

    known: Annotated[Array, False]
    selected: Annotated[Array, False]  # it gives some key
    form: Annotated[Array, np.uint8(0)]
    omitted: Annotated[Array, False]  # [name, aggregate]


class Recipe:
    def __init__(self, parameters: HistoryParameters, grid: Grid | None = None) -> None:
        self.parameters, window = parameters, parameters.sampling_window
        own_grid = (
            grid_for(window, parameters.window_offset, zone(parameters.timezone))
            if window
            else Single(0, LATEST)
        )
        self.grid = grid or own_grid
        self.rules = Rules(self.grid, timedelta_ns(parameters.max_hold), parameters.meter)
        self.cooldown = timedelta_ns(parameters.cooldown_period)
        # Computed keys in `properties` take the place of `compute`.
        self._listed = {
            key: found.name for key in parameters.properties or () if (found := aggregates.of_key(key))
        }
        names = aggregates.in_order(self._listed.values()) or parameters.compute
        self.aggregates = [aggregates.named(name) for name in names]
        needed = [N(), *self.aggregates] if names else []
        self.reducers = list({each.totals: each for each in needed}.values())  # one for each class of totals
        self.carrying: list[Carrying[Any, Any]] = [
            each for each in self.reducers if isinstance(each, Carrying)
        ]
        self._choices = attrs.evolve(_Choices.blank(), omitted=np.empty((0, len(names)), bool))

    def selected(self, catalog: Catalog, things: Iterable[int]) -> Array:
        """Returns those things' series that give some key."""
        series = catalog.series_of(things)
        return np.asarray(series[self.selects(catalog, series)])

    def selects(self, catalog: Catalog, series: Array) -> Array:
        names = self._names(catalog, series)
        return np.asarray(self._choices.selected[names])

    def forms(self, catalog: Catalog, series: Array) -> Array:
        names = self._names(catalog, series)
        return np.asarray(self._choices.form[names])

    def omitted(self, catalog: Catalog, series: Array) -> Array | None:
        """Marks the aggregates whose keys are not wanted, as [series, aggregate]. Returns None if all are."""
        if not (self._listed or self.parameters.properties_to_exclude):
            return None
        names = self._names(catalog, series)
        return np.asarray(self._choices.omitted[names])

    def _names(self, catalog: Catalog, series: Array) -> Array:
        """Returns the ids of the series' names, after choosing the keys of any that are new."""
        names = catalog.series.name[series]
        self._choices = choices = self._choices.grown(len(catalog.property_names))
        if not (known := choices.known[names]).all():
            for name in distinct(names[~known]).tolist():
                form, wanted = self._choose(catalog.property_names[name])
                choices.form[name], choices.omitted[name] = form, np.logical_not(wanted)
                choices.selected[name], choices.known[name] = form & SHOWS_VALUE or any(wanted), True
        return np.asarray(names)

    def _choose(self, name: str) -> tuple[int, list[bool]]:
        """Returns a property's form, and for each aggregate whether its key is wanted."""
        suffixes = tuple(each.suffix for each in self.aggregates)
        collides = (name.rstrip("]") if name.startswith("[") else name).endswith(suffixes)
        shown = f"[{name}]" if collides else name
        if self._excludes(name) or self._excludes(shown):
            return 0, [False] * len(suffixes)
        patterns = ("*",) if self.parameters.properties is None else self.parameters.properties
        plain = any(matches(p, name) or matches(p, shown) for p in patterns if p not in self._listed)
        wanted = [
            (any(matches(p, shown + suffix) for p in self._listed) if self._listed else plain)
            and not self._excludes(shown + suffix, suffix)
            for suffix in suffixes
        ]
        return SHOWS_VALUE * plain | IN_BRACKETS * collides, wanted

    def _excludes(self, key: str, ending: str = "") -> bool:
        return any(p.endswith(ending) and matches(p, key) for p in self.parameters.properties_to_exclude)
