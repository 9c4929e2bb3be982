"""A consumer's entries as messages, a complete batch at a time.

Much of the cost of reading is the same for few entries as for many, so a backlog is read some batches ahead.
"""

import threading
import zlib
from collections.abc import Callable

import attrs

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.forwarding.queue import read_through
from thinghistory.forwarding.sending.completion import Completion
from thinghistory.recording.consumer import Consumer

_BYTES_AHEAD = 1 << 20  # judged by the last messages
_MOST_AHEAD = 4096  # entries


@attrs.frozen
class Piece:
    """Successive entries, with the message of each."""

    entries: HistoryBatch = attrs.Factory(HistoryBatch)
    messages: list[bytes] = attrs.Factory(list)

    def __len__(self) -> int:
        return len(self.messages)

    def __getitem__(self, rows: slice) -> Piece:
        messages = self.messages[rows]
        return self if len(messages) == len(self) else Piece(self.entries[rows], messages)

    @property
    def first(self) -> int:
        return int(self.entries.sequences[0])

    @property
    def last(self) -> int:
        return int(self.entries.sequences[-1])

    @property
    def checksum(self) -> int:
        return zlib.crc32(b"\n".join(self.messages))


@attrs.define
class Supply:
    """`name` is that of its lane's note."""

    name: str
    consumer: Consumer
    completion: Completion
    _messages: Callable[[HistoryBatch], list[bytes]]
    _ahead: Piece = attrs.Factory(Piece)
    _given: int = 0  # of those ahead
    _batches: int = 1

    @property
    def is_ahead(self) -> bool:
        return self._given < len(self._ahead)

    def next_batch(self, cancel: threading.Event) -> Piece:
        """Waits for the batch after the last, which must be cleared. It is empty once `cancel` is set."""
        size = self.completion.rules.size
        if not self.is_ahead:
            self.rewind()  # so as not to hold them during the wait
            self._ahead = read = self._piece(self.completion.take(cancel, self._batches))
            fitting = _BYTES_AHEAD * len(read) // (1 + sum(map(len, read.messages)))
            self._batches = max(1, min(fitting, _MOST_AHEAD) // size)
        self._given += size
        return self._ahead[self._given - size : self._given]

    def rewind(self) -> None:
        """Forgets what was read ahead, so that the consumer's limits apply to it."""
        self._ahead, self._given = Piece(), 0

    def through(self, last: int) -> Piece | None:
        """Returns the uncleared entries up to that sequence, or None if it is cleared."""
        count = last - self.consumer.status()["cleared"]
        return self._piece(read_through(self.consumer, count, last)) if count > 0 else None

    def one_after(self, sequence: int) -> Piece:
        return self._piece(self.consumer.get_thing_history(1, after=sequence))

    def _piece(self, entries: HistoryBatch) -> Piece:
        return Piece(entries, self._messages(entries))
