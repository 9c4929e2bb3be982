"""Times as requests write them: RFC 3339 to the nanosecond, or epoch seconds."""

import re
import time
from datetime import tzinfo

import numpy as np

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.time.instants import LIMIT_SECONDS, checked_ns, duration_ns, instant_ns, written_ns

_BASIC_DATE = re.compile(r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]")  # as epoch seconds, a day of 1970


def body_ns(at: object, field: str) -> int:
    if isinstance(at, str):
        return written_ns(at, field, None, ", or epoch seconds")
    if not isinstance(at, int | float) or isinstance(at, bool):
        raise InvalidTypeError(f"{field} must be an RFC 3339 time or epoch seconds, not {at!r:.60}")
    if not -LIMIT_SECONDS < at < LIMIT_SECONDS:
        raise InvalidValueError(f"{field} must be epoch seconds, not {at}: divide milliseconds by 1000")
    return instant_ns(at, field)


def query_instant(text: str | None, field: str, zone: tzinfo) -> np.datetime64 | None:
    """Also `-1h`, for an hour ago, and a date or a time with no offset, which is in `zone`."""
    if text is None:
        return None
    if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", text) and not _BASIC_DATE.fullmatch(text):
        nanoseconds = body_ns(float(text), field)
    elif text.startswith("-"):
        nanoseconds = checked_ns(time.time_ns() - duration_ns(text[1:], field), field)
    else:
        nanoseconds = written_ns(text, field, zone, ", epoch seconds, or a time ago such as -1h")
    return np.datetime64(nanoseconds, "ns")
