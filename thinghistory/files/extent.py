"""Measures the time span and the size of a history, to choose a round window for it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import duration_ns
from thinghistory.core.time.instants import DAY

_FIXED = "1ms 10ms 100ms 1s 5s 10s 30s 1m 5m 10m 15m 30m 1h 2h 3h 6h 12h 1d 1w"
_ROUND = {name: duration_ns(name, "window") for name in _FIXED.split()}
_ROUND |= {"1mo": 30 * DAY, "3mo": 91 * DAY, "1y": 365 * DAY, "10y": 3652 * DAY}


class Extent(NamedTuple):
    span_ns: int  # from the first value to the last
    most_values: int  # that one property has

    def round_window(self, pieces: int, values_each: int = 1) -> str:
        """Returns the shortest round window that gives at most `pieces`, most with `values_each`."""
        least = self.span_ns / max(min(pieces, self.most_values // values_each - 1), 1)
        return next((name for name, size in _ROUND.items() if size >= least * 0.999), "10y")


class Scannable(Protocol):
    """A recorder's history, or that in files."""

    def scan(self, parameters: HistoryParameters) -> Iterator[HistoryBatch]: ...

    def extent(self) -> Extent: ...

    def descriptions(self) -> dict[tuple[str, str], dict[str, Any]]:
        """Returns the descriptions by thing and property."""
