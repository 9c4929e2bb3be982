"""Caches what was last read from sealed files, up to a number of bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast


class Weighed(Protocol):
    @property
    def nbytes(self) -> int: ...


class CacheKey(NamedTuple):
    file: str
    offset: int


class Cache:
    """A least-recently-used cache. It keeps the newest value however large that is."""

    def __init__(self, budget: int) -> None:
        self.nbytes, self._budget = 0, budget
        self._values: OrderedDict[CacheKey, Weighed] = OrderedDict()
        self._lock = threading.Lock()

    def get[T: Weighed](self, place: CacheKey, load: Callable[[], T | None]) -> T | None:
        """Returns the cached value, or else loads it outside the lock. None is not cached."""
        with self._lock:
            if place in self._values:
                self._values.move_to_end(place)
                return cast(T, self._values[place])
        if (value := load()) is not None:
            with self._lock:
                self._drop(place)
                self._values[place] = value
                self.nbytes += value.nbytes
                while self.nbytes > self._budget and len(self._values) > 1:
                    self._drop(next(iter(self._values)))
        return value

    def forget(self, file: str) -> None:
        with self._lock:
            for place in [place for place in self._values if place.file == file]:
                self._drop(place)

    def _drop(self, place: CacheKey) -> None:
        if (value := self._values.pop(place, None)) is not None:
            self.nbytes -= value.nbytes
