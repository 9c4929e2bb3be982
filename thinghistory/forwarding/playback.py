"""Playback: the store's complete events go into an aggregator's queue, each once.

The queue and the store share no transaction. So each page of events is queued together with a *receipt* that
lists them, and is then marked as played in the store. Whoever finds a receipt finishes that marking first.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC
from typing import TYPE_CHECKING, Any

import attrs

from thinghistory.core.errors import ClosedError, InvalidTypeError, InvalidValueError
from thinghistory.core.times import Instant, instant_ns, to_datetime, written_ns
from thinghistory.forwarding import messages
from thinghistory.forwarding.aggregator import Aggregator
from thinghistory.recording.recorder import Recorder
from thinghistory.store import checks

if TYPE_CHECKING:
    from thinghistory.store.playback import Ledger, Selection

trace = logging.getLogger("thinghistory.playback")
trace.setLevel(logging.INFO)  # its lines are what the caller has asked for


def _containers(value: object) -> tuple[str, ...] | None:
    if value is None:
        return None
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InvalidTypeError("containers must be a list of text, or text with commas")
    if not any(names):
        raise InvalidValueError("containers is empty: leave it out to play all")
    return tuple(filter(None, names))


def _date_ns(value: Instant | str | None, field: str) -> int | None:
    if isinstance(value, str):
        return written_ns(value, field, UTC)
    return None if value is None else instant_ns(value, field)


def _flag(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
    checks.flag(value, field.name)


@attrs.frozen
class Playback:
    """What to play. `containers` are values of `labela`. A date is ISO 8601 text (UTC unless it says
    otherwise) or an instant; the start is included and the end is not."""

    target: str | None = None
    containers: tuple[str, ...] | None = attrs.field(default=None, converter=_containers, kw_only=True)
    start_date: Instant | str | None = attrs.field(default=None, kw_only=True)
    end_date: Instant | str | None = attrs.field(default=None, kw_only=True)
    skip_duplicates_check: bool = attrs.field(default=False, validator=_flag, kw_only=True)
    resend: bool = attrs.field(default=False, validator=_flag, kw_only=True)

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
        everything = playback.resend or playback.skip_duplicates_check
        return self._select(playback).count(None if everything or target is None else self._ledger(target))

    def play(self, playback: Playback, target: Aggregator | None, progress: Callable[[int], object]) -> int:
        count = 0
        for size in (
            self._trace(playback)
            if playback.skip_duplicates_check or target is None
            else self._send(playback, target)
        ):
            progress(count := count + size)
        return count

    def stop(self) -> None:
        """Waits for the page in hand."""
        self._stopped = True
        with self._receipts:
            pass

    def _trace(self, playback: Playback) -> Iterator[int]:
        for page in self._select(playback).pages(None):
            with self._going_on():
                for message in page.messages:
                    trace.info("playback traces %s", message.decode())
            yield len(page.ids)

    def _send(self, playback: Playback, target: Aggregator) -> Iterator[int]:
        with self._turns[target.name]:
            selection, ledger = self._select(playback), self._ledger(target)
            target.sync()  # no receipt that has been settled may come back after a power cut
            ledger.forget(selection if playback.resend else None)
            for page in selection.pages(ledger):
                with self._going_on():
                    receipt = {"store": ledger.store_id, "events": page.ids}
                    target.queue.put_all(
                        messages.from_json(page.messages, target.config.data_type), played=receipt
                    )
                    ledger.mark(page.ids)
                    target.queue.note(played=None)
                yield len(page.ids)

    def _ledger(self, target: Aggregator) -> "Ledger":
        from thinghistory.store.playback import Ledger

        with self._going_on():
            ledger = Ledger(self._recorder.store, target.name)
            if receipt := target.queue.notes.get("played"):
                if receipt["store"] == ledger.store_id:
                    ledger.mark(receipt["events"])
                target.queue.note(played=None)
        return ledger

    def _select(self, playback: Playback) -> "Selection":
        from thinghistory.store.playback import Selection

        return Selection(self._recorder.store, playback.containers, *playback.bounds_ns)

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        with self._receipts:
            if self._stopped:
                raise ClosedError("the forwarder was closed: the next playback goes on from here")
            yield
