"""Jobs that run on a thread of their own, which exists only while there is work."""

import logging
import threading
from collections.abc import Callable
from functools import cache

from thinghistory.core.backoff import Backoff

logger = logging.getLogger("thinghistory")

_LINGER = 5.0  # seconds


def on_helper_thread[T](job: Callable[[], T]) -> Callable[[], T]:
    """Starts a job that has no side effects. Calling the result waits for it, and reruns a failed one."""
    thread = threading.Thread(target=(job := cache(job)), name="thinghistory helper", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the program is exiting, or has too many threads
        return job

    def result() -> T:
        thread.join()
        return job()

    return result


class BackgroundJob:
    """Runs `job` after each `poke`. It returns the seconds until its next run, or None to wait."""

    def __init__(self, name: str, job: Callable[[], float | None]) -> None:
        self._name, self._job = name, job
        self._poked, self._lock = threading.Event(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopped = False

    def poke(self) -> None:
        with self._lock:
            self._poked.set()
            if self._thread is None and not self._stopped:
                self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                self._thread.start()

    def stop(self) -> None:
        with self._lock:
            self._stopped, thread = True, self._thread
            self._poked.set()
        if thread and thread is not threading.current_thread():
            thread.join()

    def _run(self) -> None:
        pause: float | None = None
        backoff = Backoff(1, 30)
        while True:
            self._poked.wait(_LINGER if pause is None else min(pause, 86_400))
            with self._lock:
                if self._stopped or (pause is None and not self._poked.is_set()):
                    self._thread = None
                    return
                self._poked.clear()
            try:
                pause = self._job()
                backoff.reset()
            except Exception:
                logger.exception("%s failed, and will try again", self._name)
                pause = backoff.next()
