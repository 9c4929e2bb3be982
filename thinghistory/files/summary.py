"""Summarizes files: one whole entry for each window, whatever their size and the order of their rows.

Where the windows are few, a consumer holds them all open to the end, and no raw value needs to be kept.
Otherwise the values are staged, and read back in order of time.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs

from thinghistory.core.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.recipe import Recipe
from thinghistory.core.times import Duration
from thinghistory.files.extent import USUAL_AGGREGATES, Selection, round_window
from thinghistory.files.inputs import File, Inputs, listed
from thinghistory.files.report import Report
from thinghistory.files.staging import stage
from thinghistory.formats.options import read_options
from thinghistory.recording.clock import ManualClock
from thinghistory.recording.recorder import Recorder

MOST_OPEN_WINDOWS = 90_000
_MOST_OPEN_CELLS = 1_000_000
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
    inputs = Inputs(listed(files), reading, parameters.properties)
    if (batch := streamed(inputs, parameters, Report())) is not None:
        return batch
    with staged(inputs, parameters, Report(), pick_window=window is None) as (selection, parameters):
        return HistoryBatch.concat(selection.scan(parameters))


def streamed(inputs: Inputs, parameters: HistoryParameters, report: Report) -> HistoryBatch | None:
    """The summary, or `None` where it needs staging. The clock stands still, so no window closes early."""
    if not parameters.sampling_window or Recipe.of(parameters).carries or not inputs.repeatable:
        return None
    notes: list[str] = []
    consumer = zone = None
    with Recorder(clock=ManualClock(0), history_limit=1) as recorder:
        for rows, done in inputs.rows(attrs.evolve(report, note=notes.append)):
            if consumer is None:
                zone = inputs.zone
                consumer = recorder.register("*", attrs.evolve(parameters, timezone=zone))
            recorder.extend(rows)
            if _has_too_many_windows(recorder, done) or consumer.get_thing_history(1):
                return None
        if consumer is None or zone != inputs.zone:
            return None
        recorder.close_windows()
        for note in notes:
            report.note(note)
        return consumer.get_thing_history(0)


def _has_too_many_windows(recorder: Recorder, done: float) -> bool:
    """Whether it will have, if the rest of the files is like the share `done`."""
    status = recorder.status()
    windows = status["open_windows"] / max(done, 0.01)
    return bool(
        windows > MOST_OPEN_WINDOWS or windows * status["properties"] > _MOST_OPEN_CELLS * status["things"]
    )


@contextmanager
def staged(
    inputs: Inputs, parameters: HistoryParameters, report: Report, *, pick_window: bool
) -> Iterator[tuple[Selection, HistoryParameters]]:
    """The files' values, and `parameters` completed by what the files say."""
    with stage(inputs, report) as recorder:
        if not recorder.things():
            raise InvalidValueError(
                f"{', '.join(map(str, inputs.files))}: no row has both a time and a value"
            )
        selection = Selection(recorder)
        parameters = attrs.evolve(parameters, timezone=inputs.zone)
        if pick_window:
            window = round_window(*selection.extent(), _ROWS_ON_A_SCREEN)
            report.note(f"the windows are {window} long; --window sets another length")
            parameters = attrs.evolve(parameters, sampling_window=window)
        yield selection, parameters
