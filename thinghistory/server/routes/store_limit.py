"""Limits the threads for database calls, so that a database that hangs cannot take them all."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from thinghistory.core.errors import StorageError

AT_ONCE = 16  # of the 40 threads
LONGEST_WAIT = 60.0  # seconds, or the calls of clients that have long left would pile up


class StoreLimit:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(AT_ONCE)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(LONGEST_WAIT):
                await self._free.acquire()
        except TimeoutError:
            raise StorageError("the store is still busy with earlier calls") from None
        try:
            yield
        finally:
            self._free.release()
