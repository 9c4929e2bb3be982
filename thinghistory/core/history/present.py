"""The present, which is as far as a value holds."""

from functools import cached_property

import attrs
import numpy as np

from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.arrays import Array
from thinghistory.core.history.current import Current
from thinghistory.core.time.instants import EARLIEST, STRAY


@attrs.frozen(eq=False, slots=False)
class Present:
    """One moment, on the recorder's monotonic clock (`now`) and as the time of day (`wall`)."""

    now: int
    wall: int
    _current: Current
    _catalog: Catalog

    @cached_property
    def newest(self) -> Array:
        """The time of each thing's newest value."""
        count = min(self._catalog.series_count, len(self._current.samples))
        newest = np.full(len(self._catalog.thing_names), EARLIEST)
        np.maximum.at(newest, self._catalog.series.thing[:count], self._current.samples.top[:count])
        return newest

    def snapshot(self) -> Present:
        """Computes `newest` now, so that it can be used after the state has moved on."""
        _ = self.newest
        return self

    def horizon(self, things: Array, since: Array) -> Array:
        """Returns how far those things' values from `since` can hold: to now, or to a later newest value."""
        return np.asarray(np.maximum(self.believable(self.newest[things], since), self.wall))

    def believable(self, times: Array, since: Array) -> Array:
        """Replaces each stray time, years past both the present and `since`, with the later of those."""
        known = np.maximum(since, self.wall)
        return np.where(times > np.minimum(known, -EARLIEST - STRAY) + STRAY, known, times)
