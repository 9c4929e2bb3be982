"""A lane delivers one consumer's entries to an aggregator's listener, in order and at least once.

A refused batch is halved until the offending messages are alone. Such a message is set aside only if the
listener has accepted another since the batch was completed; else the listener may be refusing everything.

Only a later message, the *probe*, can tell which it is. If the listener recovers just as a probe is on its
way, the probe arrives out of turn, and no sender can rule that out. So probes take a small share of the time.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import attrs
import numpy as np

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import ClosedError, StorageError, UnknownTokenError
from thinghistory.forwarding.errors import RefusedError
from thinghistory.forwarding.messages import Batch
from thinghistory.forwarding.queue import Queue
from thinghistory.forwarding.sending.destination import Destination
from thinghistory.forwarding.sending.progress import PROGRESS, Progress
from thinghistory.forwarding.sending.supply import Piece, Supply
from thinghistory.recording.pump import Pump

log = logging.getLogger("thinghistory")

_PROBING_SHARE = 0.01  # of the time since the last probes; at least one is sent after each back-off
_LONGEST_PROBING = 0.3  # seconds
_LONGEST_ERROR = 1000
_OVERTAKEN = "the listener of the aggregator %r has recovered, and got message %d ahead of its turn"


class Lane:
    def __init__(self, supply: Supply, queue: Queue, destination: Destination, data_type: str) -> None:
        self.supply = supply
        self.progress: Progress = PROGRESS.load(queue.notes.get(supply.name, {}), error=None)
        name = f"the aggregator {queue.name!r}"
        self.pump = Pump(supply.consumer, self._send, name=name, linger=0, take=self._take)
        self.stopping = False
        self._queue, self._destination, self._data_type = queue, destination, data_type
        self._held = Piece()  # so that no limit of the consumer changes it between attempts
        self._accepted_before = 0
        self._refused_through = 0  # each message up to here has just been refused on its own
        self._probed_at = -math.inf

    def _take(self, cancel: threading.Event) -> HistoryBatch:
        if self._destination.pause and cancel.wait(self._destination.pause):
            return HistoryBatch()
        with self._noting_failure():
            if self.progress.consumer_id != self.supply.consumer.id:
                self.progress.restart(self.supply.consumer.id)
                self.supply.completion.restart()
                self.supply.rewind()
                self._held, self._refused_through = Piece(), 0
            if not self._held:
                self._held = self._interrupted() or self._completed(cancel)
                self._accepted_before = self._destination.accepted
        return self._held.entries

    def _interrupted(self) -> Piece | None:
        """Returns the batch that was in hand when the last run ended.

        A power cut or a backup may have taken the consumer back further than the note about it, and then the
        note must not be trusted.
        """
        progress = self.progress
        piece = None if self.supply.is_ahead else self.supply.through(max(progress.cuts, default=0))
        if piece is None or piece.checksum == progress.checksum:
            return piece
        progress.restart(progress.consumer_id)
        return None

    def _completed(self, cancel: threading.Event) -> Piece:
        self.progress.error = None
        if piece := self.supply.next_batch(cancel):
            self.progress.begin(piece.first, piece.last, piece.checksum)
            self._save()
        return piece

    def _send(self, entries: HistoryBatch) -> None:
        progress, sequences = self.progress, entries.sequences
        with self._noting_failure():
            while progress.done < sequences[-1]:
                start = int(np.searchsorted(sequences, progress.done, "right"))
                stop = int(np.searchsorted(sequences, progress.piece_end(sequences[start]), "right"))
                others_accepted = start > 0 or self._destination.accepted > self._accepted_before
                self._settle(self._held[start:stop], others_accepted or progress.probe_accepted)
        self._held = Piece()

    def _settle(self, piece: Piece, others_accepted: bool) -> None:
        progress = self.progress
        try:
            if not (progress.probe_accepted and piece.last == progress.probe):
                self._post(piece)
        except RefusedError as refusal:
            if len(piece) > 1:
                progress.cut(piece[: len(piece) // 2].last)
            elif others_accepted:
                self._set_aside(piece, _storable(str(refusal)))
            elif not self._probe(after=piece.last):
                raise
        else:
            if progress.probe_accepted and piece.last == progress.probe - 1:
                log.warning(_OVERTAKEN, self._queue.name, progress.probe)
            progress.advance(piece.last)
        self._save()

    def _post(self, piece: Piece) -> None:
        if self.stopping:
            raise ClosedError("the forwarder is closed")
        place = f"{self.progress.consumer_id} {piece.first} {piece.last}"
        self._destination.send(Batch.of(piece.messages, self._data_type, place))
        self.progress.sent += len(piece)
        self.progress.batches += 1
        self._refused_through = 0

    def _probe(self, after: int) -> bool:
        """Tries later messages in order, and returns whether the listener accepts one."""
        progress, began = self.progress, time.monotonic()
        deadline = began + min((began - self._probed_at) * _PROBING_SHARE, _LONGEST_PROBING)
        while True:
            start = progress.probe - 1 if progress.probe > after else max(after, self._refused_through)
            if not (piece := self.supply.one_after(start)):
                return False
            progress.probe = piece.first
            self._save()
            try:
                self._post(piece)
            except RefusedError:
                self._refused_through, progress.probe, self._probed_at = progress.probe, 0, time.monotonic()
                if self._probed_at > deadline:
                    return False
            else:
                progress.probe_accepted = True
                return True

    def _set_aside(self, piece: Piece, reason: str) -> None:
        advanced = attrs.evolve(self.progress)
        advanced.advance(piece.last)
        self._queue.put_aside(piece.messages[0], reason, **{self.supply.name: PROGRESS.dump(advanced)})
        self.progress.advance(piece.last)
        log.warning("the aggregator %r has set a message aside: %s", self._queue.name, reason)

    def _save(self) -> None:
        with suppress(StorageError):  # on a full disk, sending is what makes room
            self._queue.note(**{self.supply.name: PROGRESS.dump(self.progress)})

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.supply.rewind()
            if not self.stopping:
                self.progress.error = _storable(f"{type(error).__name__}: {error}")
                self.progress.failures += 1
                self._save()
            if isinstance(error, UnknownTokenError):  # the pump would end, but the token may come back
                raise LookupError(f"its source is gone: {error}") from None
            raise


def _storable(error: str) -> str:
    return error[:_LONGEST_ERROR].encode(errors="replace").decode()
