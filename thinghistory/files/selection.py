"""The things, properties and time range that a command selects."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import attrs

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import nearest
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.instants import to_datetime
from thinghistory.core.time.parsing import parse_time
from thinghistory.core.time.zones import zone
from thinghistory.files.extent import Extent
from thinghistory.recording.recorder import Recorder


@attrs.frozen
class RecorderRange:
    """The arguments of `Recorder.scan`."""

    recorder: Recorder
    things: str | Sequence[str] = "*"
    start: datetime | None = None
    end: datetime | None = None

    def scan(self, parameters: HistoryParameters) -> Iterator[HistoryBatch]:
        return self.recorder.scan(self.things, parameters, start=self.start, end=self.end)

    def at(self, time: datetime, parameters: HistoryParameters) -> Iterator[HistoryBatch]:
        yield attrs.evolve(self.recorder.current(self.things, time), zone=zone(parameters.timezone))

    def descriptions(self) -> dict[tuple[str, str], dict[str, Any]]:
        things = map(self.recorder.thing, self.recorder.things(self.things))
        return {(thing.name, name): own for thing in things for name, own in thing.descriptions.items()}

    def extent(self) -> Extent:
        totals = HistoryBatch.concat(self.scan(HistoryParameters(properties=["*.N"])))
        if not totals:
            return Extent(0, 0)
        counts = (count for entry in totals for count in entry.values.values())
        return Extent(int(totals.ends_ns.max()) - int(totals.times_ns.min()), max(counts))


def select(
    recorder: Recorder, things: list[str], start: str | None, end: str | None, tz: str
) -> RecorderRange:
    """Returns the selection that the options of `read` ask for."""
    for pattern in things:
        if not recorder.things(pattern) and (known := recorder.things()):
            raise InvalidValueError(
                f"no thing matches {pattern!r}; the nearest is {nearest(pattern, known)!r}"
            )
    first, last = moment(start, "--start", tz), moment(end, "--end", tz)
    if first and last and first >= last:
        raise InvalidValueError(f"--start {start} is not before --end {end}")
    return RecorderRange(recorder, things, first, last)


def moment(text: str | None, option: str, tz: str) -> datetime | None:
    return None if text is None else to_datetime(parse_time(text, option, zone(tz), time.time_ns()))
