"""Parses an MQTT message into its thing, its properties and, if it has one, its time."""

import json
import math
import re
from datetime import UTC, datetime, tzinfo
from typing import Any

from thinghistory.core.columnar.values import MAX_BYTES
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.instants import SECOND
from thinghistory.core.time.parsing import parse_iso
from thinghistory.formats.json.flatten import flattened
from thinghistory.formats.numbers.integers import whole_or_text

MAX_FIELDS = 1000
EARLIEST = 10**9  # the year 2001: a device that says less has not set its clock

_NUMBER = re.compile(
    r"[+-]?(?:(?P<whole>0|[1-9]\d*)|(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[+-]?\d+)?|nan|inf)", re.I | re.A
)
_WORDS = {"true": True, "false": False, "null": None}


# Not orjson, which would round such a number, and refuse a whole message for one NaN.
_decode = json.JSONDecoder(parse_int=whole_or_text, strict=False).decode


def meaning(topic: str, payload: bytes) -> tuple[str, dict[str, Any]]:
    """Returns the thing and its values. An empty payload, which clears a retained message, has none."""
    if len(payload) > MAX_BYTES:
        raise InvalidValueError("the payload is larger than 1 MiB")
    try:
        text = payload.decode("utf-8-sig").strip(" \t\r\n\0")
        value = _value(text)
    except UnicodeDecodeError:
        raise InvalidValueError("the payload is not UTF-8 text") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidValueError(f"the payload is not valid JSON: {error}") from None
    if isinstance(value, dict):
        return topic, _flat(value)
    thing, _, name = topic.rpartition("/")
    thing, name = (thing, name) if thing and name else (topic, "value")
    return thing, _flat({name: value}) if text else {}


def _value(text: str) -> Any:
    if text.startswith("{"):
        return _decode(text)
    if number := _NUMBER.fullmatch(text):
        return _number(number)
    if text.startswith(("[", '"')):
        try:
            return _decode(text)
        except json.JSONDecodeError:  # such as a log line that starts with [INFO]
            return text
    return _WORDS.get(text.lower(), text)


def _number(match: re.Match[str]) -> int | float | str:
    """Converts a matched number. One that overflows, such as 12e45678, is a hex id and stays text."""
    if match["whole"]:
        return whole_or_text(match[0])
    number = float(match[0])
    return match[0] if math.isinf(number) and match[0][-1].isdigit() else number


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    if len(fields := flattened(fields)) > MAX_FIELDS:
        raise InvalidValueError(f"the payload has more than {MAX_FIELDS:,} fields: exclude its topic")
    return fields


def stamp_ns(stamp: Any, zone: tzinfo | None, now_ns: int) -> int:
    """Parses a device's time: ISO 8601, or seconds, milliseconds, microseconds or nanoseconds since 1970."""
    if isinstance(stamp, str) and (number := _NUMBER.fullmatch(stamp)):
        stamp = _number(number)
    if isinstance(stamp, str):
        time = _written_ns(stamp, zone, now_ns)
    elif type(stamp) in (int, float) and 0 < stamp < 2**63:
        # The ranges of the four units do not overlap: the finest that gives 2001 or later is the one.
        unit = next((unit for unit in (1, 10**3, 10**6) if stamp * unit >= EARLIEST * SECOND), SECOND)
        time = stamp * unit if type(stamp) is int else round(stamp * unit / 1000) * 1000
    else:
        raise InvalidValueError(f"{stamp!r:.40} is not a time")
    if not EARLIEST * SECOND <= time < 4 * EARLIEST * SECOND:
        raise InvalidValueError(f"{stamp!r:.40} is not in the years 2001 to 2096: is the device's clock set?")
    return int(time)


def _written_ns(stamp: str, zone: tzinfo | None, now_ns: int) -> int:
    try:
        time = datetime.fromisoformat(stamp.upper())
    except ValueError:
        raise InvalidValueError(f"{stamp!r:.40} is not an ISO 8601 time") from None
    if not (time.tzinfo or zone):
        raise InvalidValueError(f"{stamp!r:.40} has no offset: name its zone in the setting timezone")
    as_written = parse_iso(stamp, "the time", UTC)
    if time.tzinfo:
        return as_written
    # When the clocks go back, an hour comes twice.
    offsets = (time.replace(tzinfo=zone, fold=fold).utcoffset() for fold in (0, 1))
    readings = (as_written - timedelta_ns(offset) for offset in offsets)
    return min(readings, key=lambda reading: abs(reading - now_ns))
