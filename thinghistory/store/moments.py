"""Formats times for SQL: UTC text such as `2024-05-01 10:00:00`, with microseconds only if there are any.

That text sorts by time, equals what SQLite's `datetime()` gives, and is read by PostgreSQL as it is.
"""

from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

SERIAL_BITS = 52

_EPOCH = datetime(1970, 1, 1)


def moment(time_ns: int) -> str:
    return (_EPOCH + timedelta(microseconds=time_ns // 1000)).isoformat(" ")


def moments(times_ns: ArrayLike) -> list[str]:
    """Returns `moment` of each time."""
    micros, places = np.unique(np.asarray(times_ns, np.int64) // 1000, return_inverse=True)
    letters = micros.view("datetime64[us]").astype("S26").view(np.uint8).reshape(-1, 26)
    letters[:, 10] = ord(" ")
    letters[micros % 1_000_000 == 0, 19:] = 0
    texts = letters.astype(np.uint32).view("U26").ravel().astype(object)
    return list(texts[places].tolist())


def rank(time_ns: Any, serial: Any) -> Any:
    """Orders the events of one microsecond: by nanosecond, then as logged. A window's serial is 0."""
    return (time_ns % 1000) << SERIAL_BITS | serial
