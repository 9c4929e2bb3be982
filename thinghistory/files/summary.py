"""Summarizes files: one whole entry for each window, whatever their size and the order of their rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs

from thinghistory.core.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.hints import nearest
from thinghistory.core.names import matches
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.times import Duration
from thinghistory.files.extent import USUAL_AGGREGATES, Selection, round_window
from thinghistory.files.report import Report
from thinghistory.files.staging import File, listed, stage
from thinghistory.formats.options import ReadOptions, read_options
from thinghistory.formats.writing import property_of

_ROWS_ON_A_SCREEN = 48


def summarize(
    files: File | Iterable[File],
    window: Duration | None = None,
    *,
    compute: Iterable[str] = USUAL_AGGREGATES,
    properties: Iterable[str] | None = None,
    window_offset: Duration = 0,
    max_hold: Duration | None = None,
    meter: str = "total",
    **options: Any,
) -> HistoryBatch:
    """The windows of one file or several, by time and then by thing.

    Without `window` it picks a round one, and `"all"` gives one entry for each thing. `options` are those of
    the command, such as `tz`, `time`, `thing_column` and `missing`. Notes go to the `thinghistory` logger.
    """
    reading = read_options(options)
    parameters = HistoryParameters(
        properties=properties,
        sampling_window=0 if window in (None, "all") else window,
        compute=compute,
        timezone=reading.tz,
        window_offset=window_offset,
        max_hold=max_hold,
        meter=meter,
    )
    with summarizing(listed(files), parameters, reading, Report(), pick_window=window is None) as (
        selection,
        parameters,
    ):
        return HistoryBatch.concat(selection.scan(parameters))


@contextmanager
def summarizing(
    files: list[File],
    parameters: HistoryParameters,
    options: ReadOptions,
    report: Report,
    *,
    pick_window: bool,
) -> Iterator[tuple[Selection, HistoryParameters]]:
    """The files' values, and `parameters` completed by what the files say."""
    wanted = _Wanted(parameters.properties)
    with stage(files, options, report, wanted) as staged:
        wanted.check()
        if not staged.recorder.things():
            raise InvalidValueError(f"{', '.join(map(str, files))}: no row has both a time and a value")
        selection = Selection(staged.recorder)
        if not options.tz and len(staged.zones) == 1:
            parameters = attrs.evolve(parameters, timezone=next(iter(staged.zones)))
        if pick_window:
            window = round_window(*selection.extent(), _ROWS_ON_A_SCREEN)
            report.note(f"the windows are {window} long; --window sets another length")
            parameters = attrs.evolve(parameters, sampling_window=window)
        yield selection, parameters


@attrs.define
class _Wanted:
    """Tells which properties need to be read, and remembers those that it was asked about."""

    _patterns: tuple[str, ...] | None
    _seen: dict[str, list[str]] = attrs.Factory(dict)

    def __call__(self, name: str) -> bool:
        if self._patterns is None:
            return True
        if name not in self._seen:
            self._seen[name] = [
                pattern
                for pattern in self._patterns
                if any(
                    matches(each, key)
                    for each in (pattern, property_of(pattern))
                    for key in (name, f"[{name}]")
                )
            ]
        return bool(self._seen[name])

    def check(self) -> None:
        for pattern in self._patterns or ():
            if self._seen and not any(pattern in found for found in self._seen.values()):
                raise InvalidValueError(
                    f"there is no property {pattern!r}; the nearest is {nearest(pattern, self._seen)!r}"
                )
