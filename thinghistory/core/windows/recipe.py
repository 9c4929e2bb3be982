"""What parameters mean for computing: the windows, the aggregates, and the keys that a property gives."""

from collections.abc import Iterable
from functools import lru_cache

import attrs
import numpy as np

from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.table import Array, Table, distinct
from thinghistory.core.names import matches
from thinghistory.core.parameters import SUFFIXES, HistoryParameters
from thinghistory.core.time.grids import Single, Windows, windows_for
from thinghistory.core.time.instants import LATEST, span_ns

# A property's keys are a set of bits: its value, each aggregate, and whether its name goes in brackets.
VALUE = 1
BITS = {aggregate: 2 << position for position, aggregate in enumerate(SUFFIXES)}
BRACKETS = 1 << 15
_UNKNOWN = BRACKETS  # no property has that alone

_FIELDS = (
    *("properties", "properties_to_exclude", "compute", "max_hold", "meter", "changes_only"),
    *("sampling_window", "cooldown_period", "timezone", "window_offset", "report_unchanged_properties"),
)


@lru_cache(maxsize=256)
def computing_part(parameters: HistoryParameters) -> HistoryParameters:
    """The parameters without those that concern delivery alone. Where these are equal, the work is."""
    return HistoryParameters(**{name: getattr(parameters, name) for name in _FIELDS})


def _unknown(count: int) -> Table:
    return Table(keys=np.full(count, _UNKNOWN, np.uint16))


@attrs.define(eq=False)
class Recipe:
    parameters: HistoryParameters
    windows: Windows
    aggregates: tuple[str, ...]
    _listed: tuple[str, ...]  # the computed keys that `properties` names
    _known: Table = attrs.Factory(lambda: _unknown(0))  # the keys, by the id of a property's name

    @classmethod
    def of(cls, parameters: HistoryParameters) -> Recipe:
        listed = tuple(
            name for name in parameters.properties or () if name.endswith(tuple(SUFFIXES.values()))
        )
        named = tuple(
            name for name, suffix in SUFFIXES.items() if any(key.endswith(suffix) for key in listed)
        )
        windows = windows_for(parameters) if parameters.sampling_window else Single(0, LATEST)
        return cls(parameters, windows, named or parameters.compute, listed)

    @property
    def carries(self) -> bool:
        """Whether a window's result depends on values from before it."""
        return "time_avg" in self.aggregates or "increase" in self.aggregates

    @property
    def cooldown(self) -> int:
        return span_ns(self.parameters.cooldown_period)

    def selected(self, catalog: Catalog, things: Iterable[int]) -> Array:
        series = catalog.series_of(things)
        return np.asarray(series[self.keys_of(catalog, series) != 0])

    def keys_of(self, catalog: Catalog, series: Array) -> Array:
        """The keys of each series; 0 for one that is not selected."""
        names = catalog.series.name[series]
        self._known = known = self._known.grown(len(catalog.property_names), _unknown)
        if len(new := names[known.keys[names] == _UNKNOWN]):
            for name in distinct(new).tolist():
                known.keys[name] = self._keys_for(catalog.property_names[name])
        return np.asarray(known.keys[names])

    def _keys_for(self, name: str) -> int:
        bare = name.rstrip("]") if name.startswith("[") else name
        collides = bare.endswith(tuple(SUFFIXES[aggregate] for aggregate in self.aggregates))
        shown = f"[{name}]" if collides else name
        if self._excludes(name) or self._excludes(shown):
            return 0
        patterns = ("*",) if self.parameters.properties is None else self.parameters.properties
        plain = any(matches(p, name) or matches(p, shown) for p in patterns if p not in self._listed)
        keys = VALUE * plain
        for aggregate in self.aggregates:
            key = shown + SUFFIXES[aggregate]
            wanted = any(matches(pattern, key) for pattern in self._listed) if self._listed else plain
            keys |= BITS[aggregate] * (wanted and not self._excludes(key, SUFFIXES[aggregate]))
        return keys and keys | BRACKETS * collides

    def _excludes(self, key: str, ending: str = "") -> bool:
        return any(p.endswith(ending) and matches(p, key) for p in self.parameters.properties_to_exclude)
