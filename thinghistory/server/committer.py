"""Runs the requests' writes in order, on a thread of its own, with one sync for all that wait.

No read or digest can take that thread, and a write is answered only once it is safe from a power cut.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from thinghistory.core.errors import StorageError
from thinghistory.recording.recorder import Recorder

T = TypeVar("T")
Outcome = tuple[Any, Exception | None]


class Committer:
    def __init__(self, recorder: Recorder) -> None:
        self.failing = False  # the directory refused the last write
        self._recorder = recorder
        self._thread = ThreadPoolExecutor(1, "thinghistory writes")
        self._waiting: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._task: asyncio.Task[None] | None = None

    async def commit(self, write: Callable[[], T]) -> T:
        """The result of `write`, once it is synced."""
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((write, answer))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await answer

    async def _drain(self) -> None:
        while self._waiting:
            writes, answers = zip(*self._waiting, strict=True)
            self._waiting = []
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._write, writes)
            for answer, (result, error) in zip(answers, outcomes, strict=True):
                if not answer.cancelled():
                    answer.set_exception(error) if error else answer.set_result(result)

    def _write(self, writes: tuple[Callable[[], Any], ...]) -> list[Outcome]:
        outcomes = [_attempt(write) for write in writes]
        if unsynced := _attempt(self._recorder.sync)[1]:
            outcomes = [(None, error or unsynced) for _, error in outcomes]
        self.failing = any(isinstance(error, StorageError) for _, error in outcomes)
        return outcomes

    def close(self) -> None:
        self._thread.shutdown()


def _attempt(call: Callable[[], Any]) -> Outcome:
    try:
        return call(), None
    except Exception as error:
        return None, error
