"""A lane takes one consumer's entries to an aggregator's listener: in order, at least once, on the one pump.

A refused batch is halved until the offending messages are alone. Such a message is set aside only if the
listener has accepted another since the batch was completed; else the listener may be refusing everything.
"""

import logging
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import attrs
import numpy as np

from thinghistory.core.batch import HistoryBatch
from thinghistory.core.errors import ClosedError, StorageError, UnknownTokenError
from thinghistory.forwarding.completion import Completion
from thinghistory.forwarding.destination import Destination
from thinghistory.forwarding.errors import RefusedError
from thinghistory.forwarding.messages import Batch
from thinghistory.forwarding.progress import Progress
from thinghistory.forwarding.queue import Queue, read_through
from thinghistory.recording.consumer import Consumer
from thinghistory.recording.pump import Pump

log = logging.getLogger("thinghistory")

_MOST_PROBES = 64  # between two back-offs
_LONGEST_ERROR = 1000


@attrs.frozen
class Feed:
    """A consumer, and how its entries become messages. `name` is that of the lane's note."""

    name: str
    consumer: Consumer
    completion: Completion
    messages: Callable[[HistoryBatch], list[bytes]]


@attrs.frozen
class _Piece:
    entries: HistoryBatch
    messages: list[bytes]

    @property
    def first(self) -> int:
        return int(self.entries.sequences[0])

    @property
    def last(self) -> int:
        return int(self.entries.sequences[-1])

    @property
    def checksum(self) -> int:
        return zlib.crc32(b"\n".join(self.messages))

    def part(self, start: int, stop: int) -> "_Piece":
        return _Piece(self.entries[start:stop], self.messages[start:stop])


_NOTHING = _Piece(HistoryBatch(), [])


class Lane:
    def __init__(self, feed: Feed, queue: Queue, destination: Destination, data_type: str) -> None:
        self.feed = feed
        self.progress = attrs.evolve(Progress(**queue.notes.get(feed.name, {})), error=None)
        name = f"the aggregator {queue.name!r}"
        self.pump = Pump(feed.consumer, self._send, name=name, linger=0, take=self._take)
        self.stopping = False
        self._queue, self._destination, self._data_type = queue, destination, data_type
        self._held = _NOTHING  # so that no limit of the consumer changes it between attempts
        self._accepted_before = 0
        self._refused_through = 0  # each message up to here has just been refused on its own
        self._probes = 1

    def _take(self, cancel: threading.Event) -> HistoryBatch:
        if self._destination.pause and cancel.wait(self._destination.pause):
            return HistoryBatch()
        with self._noting_failure():
            if self.progress.consumer_id != self.feed.consumer.id:
                self.progress.restart(self.feed.consumer.id)
                self.feed.completion.restart()
                self._held, self._refused_through = _NOTHING, 0
            if not self._held.messages:
                self._held = self._interrupted() or self._completed(cancel)
                self._accepted_before = self._destination.accepted
        return self._held.entries

    def _interrupted(self) -> _Piece | None:
        """The batch that was in hand when the last run ended. A power cut or a backup may have taken the
        consumer back further than the note about it, and then the note must not be trusted."""
        progress, consumer = self.progress, self.feed.consumer
        last = max(progress.cuts, default=0)
        if (count := last - consumer.status()["cleared"]) <= 0:
            return None
        if (piece := self._piece(read_through(consumer, count, last))).checksum == progress.checksum:
            return piece
        progress.restart(progress.consumer_id)
        return None

    def _completed(self, cancel: threading.Event) -> _Piece:
        self.progress.error = None
        if (piece := self._piece(self.feed.completion.take(cancel))).messages:
            self.progress.begin(piece.first, piece.last, piece.checksum)
            self._save()
        return piece

    def _piece(self, entries: HistoryBatch) -> _Piece:
        return _Piece(entries, self.feed.messages(entries))

    def _send(self, entries: HistoryBatch) -> None:
        progress, sequences = self.progress, entries.sequences
        with self._noting_failure():
            while progress.done < sequences[-1]:
                start = int(np.searchsorted(sequences, progress.done, "right"))
                stop = int(np.searchsorted(sequences, progress.piece_end(sequences[start]), "right"))
                others_accepted = start > 0 or self._destination.accepted > self._accepted_before
                self._settle(self._held.part(start, stop), others_accepted or progress.probe_accepted)
        self._held = _NOTHING

    def _settle(self, piece: _Piece, others_accepted: bool) -> None:
        progress = self.progress
        try:
            if not (progress.probe_accepted and piece.last == progress.probe):
                self._post(piece)
        except RefusedError as refusal:
            if len(piece.messages) > 1:
                progress.cut(piece.part(0, len(piece.messages) // 2).last)
            elif others_accepted:
                self._set_aside(piece, _storable(str(refusal)))
            elif not self._probe(after=piece.last):
                raise
        else:
            progress.advance(piece.last)
        self._save()

    def _post(self, piece: _Piece) -> None:
        if self.stopping:
            raise ClosedError("the forwarder is closed")
        place = f"{self.progress.consumer_id} {piece.first} {piece.last}"
        self._destination.send(Batch.of(piece.messages, self._data_type, place))
        self.progress.sent += len(piece.messages)
        self.progress.batches += 1
        self._refused_through, self._probes = 0, 1

    def _probe(self, after: int) -> bool:
        """Whether the listener accepts a later message. Each is tried once all before it are refused."""
        progress = self.progress
        for _ in range(self._probes):
            start = progress.probe - 1 if progress.probe > after else max(after, self._refused_through)
            if not (piece := self._piece(self.feed.consumer.get_thing_history(1, after=start))).messages:
                return False
            progress.probe = piece.first
            self._save()
            try:
                self._post(piece)
            except RefusedError:
                self._refused_through, progress.probe = progress.probe, 0
            else:
                progress.probe_accepted = True
                return True
        self._probes = min(2 * self._probes, _MOST_PROBES)
        return False

    def _set_aside(self, piece: _Piece, reason: str) -> None:
        advanced = attrs.evolve(self.progress)
        advanced.advance(piece.last)
        self._queue.put_aside(piece.messages[0], reason, **{self.feed.name: attrs.asdict(advanced)})
        self.progress.advance(piece.last)
        log.warning("the aggregator %r has set a message aside: %s", self._queue.name, reason)

    def _save(self) -> None:
        with suppress(StorageError):  # on a full disk, sending is what makes room
            self._queue.note(**{self.feed.name: attrs.asdict(self.progress)})

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.stopping:
                self.progress.error = _storable(f"{type(error).__name__}: {error}")
                self.progress.failures += 1
                self._save()
            if isinstance(error, UnknownTokenError):  # the pump would end, but the token may come back
                raise LookupError(f"its source is gone: {error}") from None
            raise


def _storable(error: str) -> str:
    return error[:_LONGEST_ERROR].encode(errors="replace").decode()
