"""The engine of a read-only recorder. It follows a directory that another process may be writing to."""

from pathlib import Path

from thinghistory.core.errors import StorageError
from thinghistory.core.time.instants import LATEST
from thinghistory.disk.follower import Reading, retried
from thinghistory.disk.storage import default_limit
from thinghistory.recording.clock import Clock
from thinghistory.recording.engines.live import Engine, closed_error


class Observer(Engine):
    def __init__(self, clock: Clock, path: Path) -> None:
        self.reading = retried(lambda: Reading(path))
        super().__init__(clock, None, self.reading.found.settings["history_limit"] or default_limit(path), 0)
        self.state = self.reading.state

    def _enter(self) -> None:
        if self.closed:
            raise closed_error()
        self.reading = retried(self.reading.latest)
        self.state = self.reading.state

    def check(self) -> None:
        if self.closed:
            raise closed_error()
        raise StorageError(f"{self.reading.files.path} was opened read-only")

    def step(self) -> None:
        """Closing windows is the writer's job."""

    def deadline(self) -> int:
        return LATEST
