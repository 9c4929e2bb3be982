"""Playbacks that run in the background. The latest are remembered, until the forwarder is closed."""

import logging
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import attrs

from thinghistory.core.errors import ClosedError

log = logging.getLogger("thinghistory")

Play = Callable[[Callable[[int], object]], int]

_REMEMBERED = 1000
_AT_ONCE = 4


@attrs.define
class Job:
    """`state` is "running", "success" or "failure", and `count` the events played so far."""

    id: str
    state: str = "running"
    count: int = 0
    error: str | None = None


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_AT_ONCE, "thinghistory playback")

    def start(self, play: Play) -> Job:
        job = Job(secrets.token_hex(8))
        with self._lock:
            for old in list(self._jobs.values())[:-_REMEMBERED]:
                if old.state != "running":
                    del self._jobs[old.id]
            try:
                self._threads.submit(_run, job, play)
            except RuntimeError:
                raise ClosedError("the forwarder is closed") from None
            self._jobs[job.id] = job
        return job

    def get(self, id: str) -> Job | None:
        return self._jobs.get(id)

    def stop(self) -> None:
        """Stops the playbacks: each that is still running fails at its next page."""
        self._threads.shutdown(wait=False)


def _run(job: Job, play: Play) -> None:
    try:
        play(lambda count: setattr(job, "count", count))
    except Exception as error:
        log.warning("a playback failed after %d events: %s", job.count, error)
        job.error, job.state = str(error), "failure"
    else:
        job.state = "success"
