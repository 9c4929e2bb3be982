"""An event loop for waiting polls. They take the recorder's lock, which must not hold up other requests."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any


class WaitingRoom:
    def __init__(self) -> None:
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="thinghistory polls", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    async def run[T](self, poll: Coroutine[Any, Any, T]) -> T:
        """Cancelling this cancels the poll."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(poll, self._loop))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
