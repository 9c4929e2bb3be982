"""The callbacks that wait for consumers' entries."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

type Callback = Callable[[], object]


class Waiters:
    """It has a lock of its own, held only to change the dict, so an event loop can use it."""

    def __init__(self) -> None:
        self._callbacks: dict[str, list[Callback]] = {}  # by token
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._callbacks)

    def __contains__(self, token: str) -> bool:
        return token in self._callbacks

    @contextmanager
    def waiting(self, token: str, callback: Callback) -> Iterator[None]:
        with self._lock:
            self._callbacks.setdefault(token, []).append(callback)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks[token].remove(callback)
                if not self._callbacks[token]:
                    del self._callbacks[token]

    def wake(self, *tokens: str) -> None:
        """Calls those that wait for these tokens; with no token, all."""
        for token in tokens or list(self._callbacks):
            for callback in tuple(self._callbacks.get(token, ())):
                callback()
