"""The pump: it reads a consumer's entries, sends them, clears them, and backs off while sending fails.

Entries are cleared only after `send` has returned, so they arrive in order and at least once.
"""

from collections.abc import Callable
from contextlib import ExitStack
from threading import Event
from typing import Any

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import ClosedError, UnknownTokenError
from thinghistory.recording.consumer import Consumer
from thinghistory.store.retry_loop import RetryLoop

LONGEST_WAIT = 86_400.0


class Pump:
    """Feeds `send` from `consumer`, on a thread of its own, from `start` until `stop`.

    After a batch smaller than `max_count` it rests for `linger` seconds, so that a trickle is sent in few
    batches. `tend` is called before each read, and returns the seconds after which it wants to be called
    again, or None. `take(cancel)` replaces the read, for other rules of when a batch is complete: it
    returns the next entries in order, and stops waiting once `cancel` is set.
    """

    def __init__(
        self,
        consumer: Consumer,
        send: Callable[[HistoryBatch], object],
        *,
        name: str,
        max_count: int = 10_000,
        linger: float = 0.2,
        tend: Callable[[], float | None] = lambda: None,
        take: Callable[[Event], HistoryBatch] | None = None,
    ) -> None:
        self.consumer = consumer
        self._send = send
        self._max_count = max_count
        self._linger = linger
        self._tend = tend
        self._take = take
        self._sent = 0
        self._tended = False
        self._in_use = ExitStack()
        self._loop = RetryLoop(name, self._step, consumer._wake)

    def start(self) -> None:
        """Begins at the first entry that is not cleared."""
        self.consumer.restart_history()
        # A waiter keeps the token from expiring, also while sending fails.
        self._in_use.enter_context(self.consumer.watching(lambda: None))
        self._loop.start()

    def stop(self, timeout: float | None = None) -> None:
        self._loop.stop(timeout)
        self._in_use.close()

    def drain(self, timeout: float, *, patient: bool = True) -> bool:
        """Waits until all that is closed now has been sent, and returns whether it was.

        Unless `patient`, a failure ends the wait.
        """
        with self._loop.progress:
            goal = self._sent + self._uncleared()
        return self._loop.wait_until(
            lambda: self._tended and (self._sent >= goal or not self._uncleared()), timeout, patient=patient
        )

    def status(self) -> dict[str, Any]:
        """Returns the entries sent and the attempts failed since `start`, and the error while it lasts."""
        return {"sent": self._sent, "failures": self._loop.failures, "error": self._loop.error}

    def _uncleared(self) -> int:
        try:
            return int(self.consumer.status()["uncleared"])
        except UnknownTokenError:
            return 0

    def _step(self) -> None:
        wait = self._tend()
        self._tended = True
        try:
            if not self._uncleared():
                self._loop.report()
            batch = self._read(LONGEST_WAIT if wait is None else min(wait, LONGEST_WAIT))
        except ClosedError, UnknownTokenError:
            self._loop.stopping = True
            return
        if len(batch) and not self._loop.stopping:
            self._deliver(batch)
            if len(batch) < self._max_count and not self._loop.waiters:
                self._loop.cancel.wait(self._linger)

    def _read(self, timeout: float) -> HistoryBatch:
        cancel = self._loop.cancel
        if self._take is not None:
            return self._take(cancel)
        return self.consumer._take(self._max_count, timeout, cancel)

    def _deliver(self, batch: HistoryBatch) -> None:
        try:
            self._send(batch)
            with self._loop.progress:
                self.consumer.clear_history(through=int(batch.sequences[-1]))
                self._sent += len(batch)
        except Exception:
            self.consumer.restart_history()
            raise
        self._loop.report()
