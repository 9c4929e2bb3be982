"""Recipes: what parameters mean for computing. One has the grid, the aggregates and each property's keys."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import attrs
import numpy as np

from thinghistory.core import aggregates
from thinghistory.core.aggregates.aggregate import Rules
from thinghistory.core.aggregates.basic import N
from thinghistory.core.aggregates.carrying import Carrying, Stateful
from thinghistory.core.aggregates.percentile import Percentile
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.arrays import Array, distinct
from thinghistory.core.columnar.table import Table
from thinghistory.core.globs import matches
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.grids import Grid, Months, Single, grid_for
from thinghistory.core.time.instants import LATEST
from thinghistory.core.time.zones import zone

SHOWS_VALUE, IN_BRACKETS = 1, 2  # the bits of a property's `form`

MOST_HELD_WINDOWS = 100_000  # that one value holds for

_FIELDS = (
    *("properties", "properties_to_exclude", "compute", "max_hold", "meter", "fill", "changes_only"),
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


def _computed_keys(parameters: HistoryParameters) -> dict[str, tuple[str, str]]:
    """Returns the computed keys in `properties`, each with its property and the name of its aggregate.

    Devices have properties such as `sds.P1`, so a percentile under 50 counts only if `compute` has it too.
    """
    found = {}
    for key in parameters.properties or ():
        if computed := aggregates.of_key(key):
            name, each = computed
            if not (isinstance(each, Percentile) and each.percent < 50) or each.name in parameters.compute:
                found[key] = name, each.name
    return found


class Recipe:
    def __init__(self, parameters: HistoryParameters, grid: Grid | None = None) -> None:
        self.parameters, window = parameters, parameters.sampling_window
        own_grid = (
            grid_for(window, parameters.window_offset, zone(parameters.timezone))
            if window
            else Single(0, LATEST)
        )
        self.grid = grid or own_grid
        self.cooldown = timedelta_ns(parameters.cooldown_period)
        # Computed keys in `properties` take the place of `compute`.
        self._listed = _computed_keys(parameters)
        names = aggregates.in_order(name for _, name in self._listed.values()) or parameters.compute
        self.aggregates = [aggregates.named(name) for name in names]
        needed = [N(), *self.aggregates] if names else []
        self.reducers = list({each.totals: each for each in needed}.values())  # one for each class of totals
        self.carrying: list[Carrying[Any]] = [each for each in self.reducers if isinstance(each, Carrying)]
        self.stateful: list[Stateful[Any, Any]] = [e for e in self.reducers if isinstance(e, Stateful)]
        # Whether a window that only has a value from before it gets an entry:
        self.holds = bool(parameters.fill) or any(each.holds for each in self.aggregates)
        self.in_order = self.holds or bool(self.carrying)  # whether a sample needs the one before it
        longest = 0 if isinstance(window, Months) else MOST_HELD_WINDOWS * timedelta_ns(window)
        percents = tuple(each.percent for each in self.aggregates if isinstance(each, Percentile))
        hold = timedelta_ns(parameters.max_hold)
        self.rules = Rules(self.grid, hold, longest if longest < LATEST else 0, parameters.meter, percents)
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
        """Returns a property's form, and for each aggregate whether a key of it is wanted."""
        shown = self._shown(name)
        if self._excludes(name) or self._excludes(shown):
            return 0, [False] * len(self.aggregates)
        patterns = ("*",) if self.parameters.properties is None else self.parameters.properties
        plain = any(matches(p, name) or matches(p, shown) for p in patterns if p not in self._listed)
        listed = {aggregate for pattern, aggregate in self._listed.values() if matches(pattern, shown)}
        wanted = [
            (each.name in listed if self._listed else plain)
            and not self._excludes(shown + each.suffix, each.suffix)
            for each in self.aggregates
        ]
        return SHOWS_VALUE * plain | IN_BRACKETS * (shown != name), wanted

    def _shown(self, name: str) -> str:
        """Puts a name in brackets if it could be taken for one of this recipe's computed keys."""
        bare = name.strip("[]") if name.startswith("[") else name
        collides = any(
            each.suffix in bare if each.by_state else bare.endswith(each.suffix) for each in self.aggregates
        )
        return f"[{name}]" if collides else name

    def wants_state(self, name: str, suffix: str, state: str) -> bool:
        """Returns whether one state's key is wanted, of an aggregate that is not `omitted`."""
        key, excluded = self._shown(name) + suffix + state, self.parameters.properties_to_exclude
        listed = not self._listed or any(suffix in p and matches(p, key) for p in self._listed)
        return listed and not any(suffix in p and matches(p, key) for p in excluded)

    def _excludes(self, key: str, ending: str = "") -> bool:
        return any(p.endswith(ending) and matches(p, key) for p in self.parameters.properties_to_exclude)
