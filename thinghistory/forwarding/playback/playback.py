"""Playback: the stores' complete events go into an aggregator's queue, each once.

The queue and a store share no transaction. So each page of events is queued together with a *receipt* that
lists them, and is then marked as played in the store. Whoever finds a receipt finishes that marking first.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import UTC
from typing import TYPE_CHECKING

import attrs

from thinghistory.core import checks
from thinghistory.core.errors import ClosedError, InvalidTypeError, InvalidValueError
from thinghistory.core.time.instants import Instant, instant_ns, to_datetime
from thinghistory.core.time.parsing import parse_time
from thinghistory.forwarding import messages
from thinghistory.forwarding.aggregator import Aggregator
from thinghistory.recording.recorder import Recorder

if TYPE_CHECKING:
    from thinghistory.forwarding.playback.archive import Archive

trace = logging.getLogger("thinghistory.playback")
trace.setLevel(logging.INFO)  # its lines are what the caller has asked for


def _containers(value: object, field: str) -> tuple[str, ...]:
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InvalidTypeError("must be a list of text, or text with commas", field)
    if not any(names):
        raise InvalidValueError("is empty: leave it out to play all", field)
    return tuple(filter(None, names))


def _date_ns(value: Instant | str | None, field: str) -> int | None:
    if isinstance(value, str):
        return parse_time(value, field, UTC, time.time_ns())
    return None if value is None else instant_ns(value, field)


@attrs.frozen
class Playback:
    """What to play.

    `containers` are values of `labela`. A date is ISO 8601 text (UTC unless it says otherwise) or an instant;
    the start is included and the end is not.
    """

    target: str | None = None
    containers: Sequence[str] | None = checks.setting(_containers, None, kw_only=True)
    start_date: Instant | str | None = attrs.field(default=None, kw_only=True)
    end_date: Instant | str | None = attrs.field(default=None, kw_only=True)
    skip_duplicates_check: bool = checks.setting(checks.flag, False, kw_only=True)
    resend: bool = checks.setting(checks.flag, False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        start, end = self.bounds_ns
        if start is not None and end is not None and start > end:
            raise InvalidValueError(f"start_date {to_datetime(start)} is after end_date {to_datetime(end)}")

    @property
    def bounds_ns(self) -> tuple[int | None, int | None]:
        return _date_ns(self.start_date, "start_date"), _date_ns(self.end_date, "end_date")


class Player:
    """Playbacks to one target take turns, so that each keeps its order."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._receipts = threading.Lock()
        self._stopped = False

    def count(self, playback: Playback, target: Aggregator | None) -> int:
        with self._open(playback) as archive:
            if target and not (playback.resend or playback.skip_duplicates_check):
                self._settle(archive, target)
            return archive.count()

    def play(self, playback: Playback, target: Aggregator | None, progress: Callable[[int], object]) -> int:
        count = 0
        tracing = playback.skip_duplicates_check
        for size in self._send(playback, target) if target and not tracing else self._trace(playback):
            count += size
            progress(count)
        return count

    def stop(self) -> None:
        """Waits for the page in hand."""
        self._stopped = True
        with self._receipts:
            pass

    def _trace(self, playback: Playback) -> Iterator[int]:
        with self._open(playback) as archive:
            for page in archive.pages():
                with self._going_on():
                    for message in page.messages:
                        trace.info("playback traces %s", message.decode())
                yield len(page.messages)

    def _send(self, playback: Playback, target: Aggregator) -> Iterator[int]:
        with self._turns[target.name], self._open(playback) as archive:
            self._settle(archive, target)
            target.sync()  # no receipt that has been settled may come back after a power cut
            archive.forget(chosen_too=playback.resend)
            for page in archive.pages():
                with self._going_on():
                    queued = messages.from_json(page.messages, target.config.data_type)
                    target.queue.put_all(queued, **page.receipts)
                    archive.mark(page.receipts)
                    target.queue.note(**dict.fromkeys(page.receipts))
                yield len(page.messages)

    def _settle(self, archive: Archive, target: Aggregator) -> None:
        """Finishes an interrupted playback's marking, and makes the archive skip what the target has had."""
        with self._going_on():
            archive.play_to(target.name)
            if settled := archive.mark(target.queue.notes.values):
                target.queue.note(**dict.fromkeys(settled))

    def _open(self, playback: Playback) -> AbstractContextManager[Archive]:
        from thinghistory.forwarding.playback.archive import Archive

        return closing(Archive(self._recorder, playback.containers, *playback.bounds_ns))

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        with self._receipts:
            if self._stopped:
                raise ClosedError("the forwarder was closed: the next playback goes on from here")
            yield
