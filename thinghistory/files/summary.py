"""Summarizes files: one whole entry for each window, whatever their size and the order of their rows."""

from collections.abc import Iterable
from typing import Any

import attrs

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import Duration
from thinghistory.core.windows.recipe import Recipe
from thinghistory.files.file_history import FileHistory
from thinghistory.files.inputs import File, Inputs, listed
from thinghistory.files.report import Report
from thinghistory.formats.options import ReadOptions, read_options

USUAL_AGGREGATES = ("avg", "min", "max", "n")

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
    fill: str | None = None,
    **options: Any,
) -> HistoryBatch:
    """Returns the windows of one file or several, by time and then by thing.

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
        fill=fill,
    )
    with (
        inputs_for(listed(files), reading, Report(), parameters) as inputs,
        FileHistory(inputs) as history,
    ):
        if window is None:
            parameters = for_a_screen(history, parameters)
        return HistoryBatch.concat(history.scan(parameters))


def inputs_for(
    files: list[File], options: ReadOptions, report: Report, parameters: HistoryParameters
) -> Inputs:
    """Values hold up to their thing's last, of any property, so then every property is read."""
    return Inputs(files, options, report, parameters.properties, reads_all=Recipe(parameters).holds)


def for_a_screen(history: FileHistory, parameters: HistoryParameters) -> HistoryParameters:
    """Returns `parameters` with the round window that fills a screen."""
    window = history.extent().round_window(_ROWS_ON_A_SCREEN)
    history.inputs.report.note(f"the windows are {window} long; --window sets another length")
    return attrs.evolve(parameters, sampling_window=window)
