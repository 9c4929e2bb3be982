"""Defers Ctrl-C, SIGTERM and SIGALRM while the recorder's state changes.

A signal's handler runs in the main thread between any two steps of Python, and the usual ones raise. That
would leave a change half made, so the handler is called when the change is done.
"""

import signal
import threading
from contextlib import ContextDecorator
from types import FrameType
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]


class _SignalDeferral(ContextDecorator):
    """A re-entrant context. A second signal is not deferred, so that a program can always be stopped."""

    def __init__(self) -> None:
        self._depth = 0
        self._handlers: dict[int, Any] = {}
        self._held: tuple[int, FrameType | None] | None = None

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            if not self._depth:
                for number in _SIGNALS:
                    if callable(handler := signal.getsignal(number)) and handler != self._hold:
                        self._handlers[number] = handler
                        signal.signal(number, self._hold)
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is threading.main_thread():
            self._depth -= 1
            if not self._depth:
                for number in list(self._handlers):
                    signal.signal(number, self._handlers[number])
                handlers, self._handlers, held, self._held = self._handlers, {}, self._held, None
                if held:
                    handlers[held[0]](*held)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if self._held:
            self._held = None
            self._handlers[number](number, frame)
        else:
            self._held = number, frame


deferring_signals = _SignalDeferral()


class SignalSafeLock:
    """A re-entrant lock that defers signals while it is held."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def acquire(self, blocking: bool = True) -> bool:
        deferring_signals.__enter__()
        acquired = False
        try:
            return (acquired := self._lock.acquire(blocking))
        finally:
            if not acquired:
                deferring_signals.__exit__()

    def release(self) -> None:
        self._lock.release()
        deferring_signals.__exit__()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
