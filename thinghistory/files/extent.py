"""Which part of a history is asked for, how far it reaches, and the round window that suits it."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Protocol

import attrs

from thinghistory.core.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.hints import nearest
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.times import DAY, duration_ns, instant_ns, to_datetime, written_ns, zone
from thinghistory.recording.recorder import Recorder

USUAL_AGGREGATES = ("avg", "min", "max", "n")

_FIXED = "1ms 10ms 100ms 1s 5s 10s 30s 1m 5m 10m 15m 30m 1h 2h 3h 6h 12h 1d 1w"
_ROUND = {name: duration_ns(name, "window") for name in _FIXED.split()}
_ROUND |= {"1mo": 30 * DAY, "3mo": 91 * DAY, "1y": 365 * DAY, "10y": 3652 * DAY}


class History(Protocol):
    """A recorder's history, or that in files."""

    def scan(self, parameters: HistoryParameters) -> Iterator[HistoryBatch]: ...

    def extent(self) -> tuple[int, int]:
        """The nanoseconds from the first value to the last, and the most values that a property has."""


@attrs.frozen
class Selection:
    """The arguments of `Recorder.scan`."""

    recorder: Recorder
    things: str | Sequence[str] = "*"
    start: datetime | None = None
    end: datetime | None = None

    def scan(self, parameters: HistoryParameters) -> Iterator[HistoryBatch]:
        return self.recorder.scan(self.things, parameters, start=self.start, end=self.end)

    def extent(self) -> tuple[int, int]:
        totals = HistoryBatch.concat(self.scan(HistoryParameters(properties=["*.N"])))
        if not totals:
            return 0, 0
        counts = (count for entry in totals for count in entry.values.values())
        return int(totals.ends_ns.max()) - int(totals.times_ns.min()), max(counts)


def select(recorder: Recorder, things: list[str], start: str | None, end: str | None, tz: str) -> Selection:
    """The selection that the options of `read` ask for."""
    for pattern in things:
        if not recorder.things(pattern) and (known := recorder.things()):
            raise InvalidValueError(
                f"no thing matches {pattern!r}; the nearest is {nearest(pattern, known)!r}"
            )
    first, last = _moment(start, "--start", tz), _moment(end, "--end", tz)
    if first and last and first >= last:
        raise InvalidValueError(f"--start {start} is not before --end {end}")
    return Selection(recorder, things, first, last)


def _moment(text: str | None, option: str, tz: str) -> datetime | None:
    if text is None:
        return None
    if re.fullmatch(r"\d{9,10}(?:\.\d+)?", text):
        return to_datetime(instant_ns(float(text), option))
    if re.fullmatch(r"-?(?:[\d.]+ ?[a-z]+)+", text):
        return to_datetime(time.time_ns() - abs(duration_ns(text, option, signed=True)))
    return to_datetime(written_ns(text, option, zone(tz), ", epoch seconds, or a time ago such as 2h"))


def round_window(span: int, values: int, pieces: int) -> str:
    """The shortest round window that gives `pieces` at most, and has a value in most of them."""
    least = span / max(min(pieces, values - 1), 1)
    return next((name for name, size in _ROUND.items() if size >= least * 0.999), "10y")
