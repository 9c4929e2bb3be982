"""Parses times that are written as text: in commands, queries, playbacks and JSON."""

import re
from datetime import datetime, tzinfo

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.core.time.durations import duration_ns
from thinghistory.core.time.instants import checked_ns, instant_ns

_COMPACT_DATE = r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]"  # such as 20240501


def parse_time(text: str, field: str, tz: tzinfo, now: int, *, small_epochs: bool = False) -> int:
    """Returns the epoch nanoseconds of ISO 8601, of epoch seconds, or of a time ago such as `2h` or `-2h`.

    A time with no offset is in `tz`. Epoch seconds need nine digits unless `small_epochs`: a person who types
    2024 does not mean the first hour of 1970.
    """
    epoch = r"-?[0-9]+(\.[0-9]*)?" if small_epochs else r"[0-9]{9,}(\.[0-9]*)?"
    if re.fullmatch(epoch, text) and not re.fullmatch(_COMPACT_DATE, text):
        return instant_ns(float(text), field)
    if re.fullmatch(r"-?(?:[0-9.]++ ?[a-zµ]++ ?)++|-[0-9].*[A-Z].*", text):
        return checked_ns(now - duration_ns(text.removeprefix("-"), field), field)
    return parse_iso(text, field, tz, ", epoch seconds, or a time ago such as 2h or -2h")


def parse_iso(text: str, field: str, tz: tzinfo | None, other_forms: str = "") -> int:
    """Returns the epoch nanoseconds of an ISO 8601 time. One with no offset is in `tz`, or else refused."""
    try:  # in a query, a plus that was not escaped arrives as a space
        instant = datetime.fromisoformat(
            re.sub(r"(:[0-9.,]+) (\d\d(?::?\d\d)?)$", r"\1+\2", text[:100].upper())
        )
    except ValueError:
        problem = f"must be a time such as 2024-05-01T10:00:00Z{other_forms}"
        raise InvalidValueError(problem, field, brief(text)) from None
    if not (instant.tzinfo or tz):
        raise InvalidValueError(f"{brief(text)} has no offset: end it with Z, or one such as +02:00", field)
    finest = re.search(r"[.,][0-9]{6}([0-9]{1,3})", text)  # `datetime` drops these digits
    nanoseconds = int(finest[1].ljust(3, "0")) if finest else 0
    return instant_ns(instant.replace(tzinfo=instant.tzinfo or tz), field) + nanoseconds
