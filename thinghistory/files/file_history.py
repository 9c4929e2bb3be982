"""Computes entries from files, whatever their size and the order of their rows.

Where the windows are few, a consumer holds them all open while the files are read, and no raw value needs to
be kept: reading a large file again is quicker than storing it. Otherwise the values are staged.
"""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import timedelta
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.ingest.rows import Rows
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.instants import EARLIEST, LATEST
from thinghistory.core.windows.recipe import Recipe
from thinghistory.files import staging
from thinghistory.files.extent import Extent
from thinghistory.files.inputs import Inputs
from thinghistory.files.selection import RecorderRange
from thinghistory.recording.recorder import Recorder

MOST_OPEN_WINDOWS = 90_000
_MOST_OPEN_CELLS = 1_000_000


class FileHistory:
    """Its entries are in the zone of `inputs`. What is staged lasts until it is left as a context manager."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._cleanup = ExitStack()
        self._staged: RecorderRange | None = None
        self._extent: Extent | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def scan(self, parameters: HistoryParameters) -> Iterator[HistoryBatch]:
        if not self._staged and (batch := _streamed(self.inputs, parameters)) is not None:
            return iter([batch])
        staged = self._staged or self._stage(self.inputs.tables())
        return staged.scan(attrs.evolve(parameters, timezone=self.inputs.zone))

    def descriptions(self) -> dict[tuple[str, str], dict[str, Any]]:
        return {key: {"unit": unit} for key, unit in self.inputs.units.items()}

    def extent(self) -> Extent:
        self._extent = self._extent or self._measure()
        return self._extent

    def _measure(self) -> Extent:
        """Measures the files, and stages small ones. In large ones, each row counts as one value."""
        kept, cells, counts, start, end = deque[Rows](), 0, Counter[str](), LATEST, EARLIEST
        for rows, done in self.inputs.rows():
            kept.append(rows)
            cells += staging.count_cells(rows)
            if counts or cells > staging.CELLS_IN_MEMORY * max(done, 0.01):
                while kept:
                    for span in _spans(kept.popleft()):
                        counts[span.thing] += span.rows
                        start, end = min(start, span.first), max(end, span.last)
        if counts:
            return Extent(end + 1 - start, max(counts.values()))
        return self._stage(kept.popleft() for _ in range(len(kept))).extent()

    def _stage(self, tables: Iterator[Rows]) -> RecorderRange:
        recorder = self._cleanup.enter_context(staging.stage(tables))
        if not recorder.things():
            raise InvalidValueError(
                f"{', '.join(map(str, self.inputs.files))}: no row has both a time and a value"
            )
        self._staged = RecorderRange(recorder)
        return self._staged


def _streamed(inputs: Inputs, parameters: HistoryParameters) -> HistoryBatch | None:
    """Returns the entries, or `None` if they need staging. With a stopped clock, none closes early."""
    recipe = Recipe(parameters)
    if not parameters.sampling_window or recipe.rules.percents:  # percentiles need the raw values
        return None
    latest, held = dict[str, int](), 0.0
    length = timedelta_ns(window) if isinstance(window := parameters.sampling_window, timedelta) else LATEST
    consumer = zone = None
    with staging.still_recorder(None, history_limit=1) as recorder:
        for rows, done in inputs.rows():
            if consumer is None:
                zone = inputs.zone
                consumer = recorder.register("*", attrs.evolve(parameters, timezone=zone, cooldown_period=1))
            for span in _spans(rows) if recipe.in_order else ():
                if span.first < latest.get(span.thing, EARLIEST):
                    return None
                held += recipe.holds * (span.last - latest.get(span.thing, span.first)) / length
                latest[span.thing] = span.last
            recorder.extend(rows)
            if _has_too_many_windows(recorder, held, done) or consumer.get_thing_history(1):
                return None
        if consumer is None or zone != inputs.zone:
            return None
        recorder.close_windows()
        return consumer.get_thing_history(0)


def _has_too_many_windows(recorder: Recorder, held: float, done: float) -> bool:
    """Returns whether there will be too many open or `held` windows, by the share `done` of the files."""
    status = recorder.status()
    windows: float = max(status["open_windows"], held) / max(done, 0.01)
    cells: float = windows * status["properties"] / max(status["things"], 1)
    return windows > MOST_OPEN_WINDOWS or cells > _MOST_OPEN_CELLS


class _Span(NamedTuple):
    thing: str
    rows: int
    first: int
    last: int


def _spans(rows: Rows) -> list[_Span]:
    times = np.asarray(rows.times).view(np.int64)
    if isinstance(rows.things, str):
        return [_Span(rows.things, len(times), int(times.min()), int(times.max()))]
    index, size = np.asarray(rows.thing_index), len(rows.things)
    counts, first, last = np.bincount(index, minlength=size), np.full(size, LATEST), np.full(size, EARLIEST)
    np.minimum.at(first, index, times)
    np.maximum.at(last, index, times)
    spans = map(_Span, rows.things, counts.tolist(), first.tolist(), last.tolist(), strict=True)
    return [span for span in spans if span.rows]
