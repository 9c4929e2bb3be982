"""An aggregator's messages and notes, in a recorder of their own: they never show among users' things.

Each aggregator has three things there. `queue/NAME` and `aside/NAME` have an update for each message, and an
unwindowed consumer whose uncleared entries are the messages that wait. The current values of `notes/NAME`
say how far the work has come. Messages and the notes about them are written in one transaction.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote

import attrs
import numpy as np

from thinghistory.core import checks
from thinghistory.core.columnar.values import MAX_BYTES
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import StorageError
from thinghistory.core.ingest.rows import Rows
from thinghistory.recording.clock import ManualClock
from thinghistory.recording.consumer import Consumer
from thinghistory.recording.recorder import Recorder

DIRECTORY = "queues"
VERSION = 1

# Nothing reads the available history, but a checkpoint is due whenever a quarter of this has been written.
_HISTORY_LIMIT = 16 << 20
_PAGE = 1000
_PART = "part{:04}".format  # a message that is too long for one value takes several
_FIRST_PART = _PART(0)


@attrs.frozen
class SetAside:
    """A message that the listener refused on its own, while it accepted others."""

    sequence: int
    time: datetime
    reason: str
    message: str


def open_queues(recorder: Recorder) -> Recorder:
    return Recorder(
        recorder.directory and recorder.directory / DIRECTORY,
        node=recorder.node,
        clock=recorder.clock if isinstance(recorder.clock, ManualClock) else None,
        history_limit=_HISTORY_LIMIT,
    )


def queue_names(queues: Recorder) -> list[str]:
    """Returns the aggregators that have ever been configured."""
    return [unquote(thing.removeprefix("notes/")) for thing in queues.things("notes/*")]


def messages_of(batch: HistoryBatch) -> list[bytes]:
    """Returns the messages in entries of `Queue.waiting` or `Queue.aside`."""
    parts = [column.tolist() for key, column in sorted(batch.to_numpy().items()) if key.startswith("part")]
    return parts[0] if len(parts) == 1 else [b"".join(filter(None, row)) for row in zip(*parts, strict=True)]


class Queue:
    def __init__(self, queues: Recorder, name: str) -> None:
        self.name = name
        self._queues = queues
        self._tail = quote(name, safe="")  # which leaves no wildcard
        self.notes = queues.thing(f"notes/{self._tail}")
        self._lock = threading.Lock()
        if (version := self.notes.get("version", VERSION)) > VERSION:
            raise StorageError(
                f"{queues.directory} has queue version {version}, and this release reads up to {VERSION}:"
                " upgrade thinghistory"
            )

    @cached_property
    def waiting(self) -> Consumer:
        return self._queues.consumer(f"queue/{self._tail}")

    @cached_property
    def aside(self) -> Consumer:
        return self._queues.consumer(f"aside/{self._tail}")

    def open(self) -> None:
        """Makes the queue if it is new, and finishes a `resend` that was interrupted."""
        for token in f"queue/{self._tail}", f"aside/{self._tail}":
            self._queues.register(token, token=token)
        if self.notes.get("version") is None:
            self.note(version=VERSION)
        self.aside.clear_history(through=self.notes.get("resent", 0))

    def note(self, **notes: Any) -> None:
        """Writes notes. All have one time, so that the last written is current whatever the clock does."""
        self.notes.update(notes, at=0)

    def put(self, message: bytes, once: str | None = None) -> bool:
        """Queues a message of 1 MiB at most, unless the key `once` was used in the last 24 hours."""
        if once is None:
            self._queues.thing(self.waiting.token).set(_FIRST_PART, message)
            return True
        key = sha256(f"{self.waiting.token} {once}".encode(errors="surrogatepass")).hexdigest()
        return self._queues.extend(self._rows(self.waiting, [message]), once=key)

    def put_all(self, messages: Sequence[bytes], **notes: Any) -> None:
        """Queues messages and writes notes, all or none, safe from a power cut."""
        self._commit(self._rows(self.waiting, messages), notes)

    def put_aside(self, message: bytes, reason: str, **notes: Any) -> None:
        self._commit(self._rows(self.aside, [message], reason=[reason]), notes)

    def sync(self) -> None:
        self._queues.sync()

    def list_aside(self, after: int, max_count: int) -> list[SetAside]:
        batch = self.aside.get_thing_history(max_count, after=after)
        return [
            SetAside(entry.sequence, entry.time, entry.values["reason"], message.decode())
            for entry, message in zip(batch, messages_of(batch), strict=True)
        ]

    def resend(self, through: int | None) -> int:
        count = 0
        for page in self._clearing(through):
            self.put_all(messages_of(page), resent=int(page.sequences[-1]))
            count += len(page)
        return count

    def discard(self, through: int | None) -> int:
        return sum(map(len, self._clearing(through)))

    def _clearing(self, through: int | None) -> Iterator[HistoryBatch]:
        """Yields pages of what is set aside now. Each is cleared when the next is asked for."""
        with self._lock:
            last = self.aside.status()["sequence"] if through is None else checks.count(through, "through")
            while page := read_through(self.aside, _PAGE, last):
                yield page
                self.aside.clear_history(through=int(page.sequences[-1]))

    def _commit(self, rows: Rows, notes: Mapping[str, Any]) -> None:
        self._queues.extend(rows, Rows(self.notes.name, [0], {key: [value] for key, value in notes.items()}))
        self.sync()

    def _rows(self, consumer: Consumer, messages: Sequence[bytes], **columns: Any) -> Rows:
        for number, start in enumerate(range(0, max(map(len, messages)), MAX_BYTES)):
            columns[_PART(number)] = [message[start : start + MAX_BYTES] for message in messages]
        now = np.datetime64(self._queues.clock.time_ns(), "ns")
        return Rows(consumer.token, np.full(len(messages), now), columns)


def read_through(consumer: Consumer, max_count: int, last: int) -> HistoryBatch:
    """Returns the first uncleared entries, up to the sequence `last`."""
    batch = consumer.get_thing_history(max_count, after=0)
    return batch[: int(np.searchsorted(batch.sequences, last, "right"))]
