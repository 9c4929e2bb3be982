"""Converts durations from what callers give to nanoseconds."""

import re
from datetime import timedelta
from fractions import Fraction

import numpy as np

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.core.time.instants import DAY, HOUR, LATEST, LONGEST, SECOND, UNIT_NS

Duration = timedelta | np.timedelta64 | float | str

_MICROSECOND = timedelta(microseconds=1)
_UNITS = UNIT_NS | {"µs": 10**3, "sec": SECOND, "m": 60 * SECOND, "min": 60 * SECOND}
_UNITS |= {"h": HOUR, "H": HOUR, "d": DAY, "D": DAY, "w": 7 * DAY, "W": 7 * DAY}
_NUMBER = r"\d{1,20}(?:\.\d{1,20})?"
_PART = rf"({_NUMBER}) ?({'|'.join(sorted(_UNITS, key=len, reverse=True))}) ?"


def duration_ns(value: Duration, field: str, *, signed: bool = False) -> int:
    if isinstance(value, str):
        nanoseconds = _parse_duration(value.strip(), field)
    elif isinstance(value, timedelta):
        nanoseconds = timedelta_ns(value)
    elif isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in ("Y", "M", "as"):
        return duration_ns(float(value / np.timedelta64(1, "s")), field, signed=signed)
    elif isinstance(value, bool | np.timedelta64) or not isinstance(
        value, int | float | np.integer | np.floating
    ):
        raise InvalidTypeError("must be a timedelta, seconds or text such as '90s'", field, brief(value))
    elif abs(value) <= LONGEST / SECOND:
        nanoseconds = round(float(value) * 1e6) * 1000 or round(float(value) * 1e9)
    else:
        nanoseconds = LATEST
    if abs(nanoseconds) > LONGEST:
        raise InvalidValueError("must be a duration of 100 years at most", field, brief(value))
    if nanoseconds < 0 and not signed:
        raise InvalidValueError(f"must not be negative: {brief(value)}", field)
    return nanoseconds


def _parse_duration(text: str, field: str) -> int:
    sign, size = (-1, text[1:]) if text.startswith("-") else (1, text)
    if re.fullmatch(_NUMBER, size):
        size += "s"
    if not re.fullmatch(f"(?:{_PART}){{1,8}}", size):
        raise InvalidValueError("must be a duration such as 500ms, 90s, 1h30m or 7d", field, brief(text))
    return sign * round(sum(Fraction(number) * _UNITS[unit] for number, unit in re.findall(_PART, size)))


def timedelta_ns(duration: timedelta | None) -> int:
    """Returns a `timedelta` in nanoseconds, or 0 for None."""
    return duration // _MICROSECOND * 1000 if duration else 0
