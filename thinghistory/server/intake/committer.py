"""Runs the requests' writes in order, on a thread of its own, with one sync for all that wait.

No read or digest can take that thread, and a write is answered only once it is safe from a power cut.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from thinghistory.core.errors import StorageError
from thinghistory.recording.recorder import Recorder
from thinghistory.server.intake.parsing import PointList

Change = PointList | Callable[[], object]

_TURNS = 4  # of the event loop, in which a request that has arrived is read and joins those that wait


class Committer:
    def __init__(self, recorder: Recorder) -> None:
        self.refusal: str | None = None  # why the directory refused the last write
        self._recorder = recorder
        self._thread = ThreadPoolExecutor(1, "thinghistory writes")
        self._waiting: list[tuple[Change, asyncio.Future[None]]] = []
        self._task: asyncio.Task[None] | None = None

    async def commit(self, change: Change) -> None:
        """Returns once `change` has been made and synced, or raises what either of those did."""
        answer: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, answer))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        await answer

    async def _drain(self) -> None:
        while self._waiting:
            for _ in range(_TURNS):  # a sync costs as much as several requests, so it pays to share it
                await asyncio.sleep(0)
            changes, answers = zip(*self._waiting, strict=True)
            self._waiting = []
            errors = await asyncio.get_running_loop().run_in_executor(self._thread, self._write, changes)
            for answer, error in zip(answers, errors, strict=True):
                if answer.cancelled():
                    continue
                if error:
                    answer.set_exception(error)
                else:
                    answer.set_result(None)

    def _write(self, changes: tuple[Change, ...]) -> list[Exception | None]:
        errors = self._make_all(changes)
        if unsynced := self._make(self._recorder.sync):
            errors = [error or unsynced for error in errors]
        self.refusal = next((str(error) for error in errors if isinstance(error, StorageError)), None)
        return errors

    def _make_all(self, changes: tuple[Change, ...]) -> list[Exception | None]:
        """Makes the changes.

        Small tables are joined, since each has a fixed cost; if that is refused, each is tried alone.
        """
        lots = {
            at: each
            for at, each in enumerate(changes)
            if isinstance(each, PointList) and len(each.points) > 1
        }
        joined = len(lots) > 1 and not self._make(
            PointList([p for each in lots.values() for p in each.points])
        )
        return [None if joined and at in lots else self._make(each) for at, each in enumerate(changes)]

    def _make(self, change: Change) -> Exception | None:
        """Makes all of the change, or gives the reason why none of it is made."""
        try:
            match change:
                case PointList(points=[point]):
                    self._recorder.thing(point.thing).update(point.values, at_ns=point.at_ns)
                case PointList():
                    self._recorder.extend(*change.tables())
                case _:
                    change()
        except Exception as error:
            return error
        return None

    def close(self) -> None:
        self._thread.shutdown()
