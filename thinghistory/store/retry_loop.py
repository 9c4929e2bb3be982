"""The thread behind every pump and replica: it repeats one step, and backs off while the step fails.

A failure is never lost: it is logged when it first occurs and shown in `error` until a step succeeds.
"""

import logging
import threading
from collections.abc import Callable

from thinghistory.core.backoff import Backoff

log = logging.getLogger("thinghistory")

FIRST_DELAY = 0.05
LONGEST_DELAY = 30.0
LONGEST_DELAY_WHILE_AWAITED = 0.5


class RetryLoop:
    """Calls `step` until stopped. An idle step waits until `cancel` is set and `wake` called."""

    def __init__(self, name: str, step: Callable[[], None], wake: Callable[[], None]) -> None:
        self.name = name
        self.cancel = threading.Event()
        self.progress = threading.Condition()
        self.error: str | None = None
        self.failures = 0
        self.waiters = 0
        self.stopping = False
        self._step = step
        self._wake = wake
        self._thread = threading.Thread(target=self._run, name=f"thinghistory {name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float | None = None) -> None:
        """Ends the thread, and waits for the step in hand."""
        self.stopping = True
        self.hurry()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def hurry(self) -> None:
        """Ends any wait or back-off."""
        self.cancel.set()
        self._wake()

    def wait_until(self, done: Callable[[], bool], timeout: float, *, patient: bool = True) -> bool:
        """Waits until `done` is true, and returns whether it is. Unless `patient`, a failure ends it."""
        with self.progress:
            failures = self.failures
            self.waiters += 1
        try:
            if not done():
                self.hurry()
            with self.progress:
                self.progress.wait_for(
                    lambda: self.stopping or (not patient and self.failures > failures) or done(), timeout
                )
                return done()
        finally:
            with self.progress:
                self.waiters -= 1

    def _run(self) -> None:
        backoff = Backoff(FIRST_DELAY, LONGEST_DELAY)
        while not self.stopping:
            try:
                self._step()
            except Exception as error:
                self.report(error)
                delay = backoff.next()
                self.cancel.wait(min(delay, LONGEST_DELAY_WHILE_AWAITED) if self.waiters else delay)
            else:
                backoff.reset()
            self.cancel.clear()
        with self.progress:
            self.progress.notify_all()

    def report(self, error: Exception | None = None) -> None:
        """Tells those who wait how an attempt ended. A step calls it once it has succeeded."""
        message = None if error is None else f"{type(error).__name__}: {error}"
        if message != self.error and not self.stopping:
            if message is None:
                log.info("%s works again", self.name)
            else:
                log.warning("%s failed, and will try again: %s", self.name, message)
        with self.progress:
            self.error = message
            self.failures += error is not None
            self.progress.notify_all()
