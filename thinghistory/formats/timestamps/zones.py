"""Local clock readings as instants, also in the hours that a clock change skips or repeats."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.time.instants import DAY, HOUR
from thinghistory.core.time.zones import changes_between, zone
from thinghistory.formats.timestamps.spellings import OFFSET, offset_ns

_IANA_NAME = r"(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[\w/-]+"
_LOOSE_OFFSET = r"(?i)(?:UTC|GMT) ?([+\u2013\u2212-]) ?([01]?\d)(?:[:.,h](\d\d?))?(?![\d:])"
_ABBREVIATIONS = {
    name: hours
    for hours, names in {
        -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "MDT", -5: "EST CDT", -4: "EDT",
        0: "Z UTC GMT WET", 1: "CET MEZ WEST BST", 2: "CEST MESZ EET SAST", 3: "EEST MSK",
        8: "AWST HKT SGT", 9: "JST KST", 10: "AEST", 11: "AEDT", 12: "NZST", 13: "NZDT",
    }.items()
    for name in names.split()
}  # fmt: skip


def zone_in(heading: str) -> str | None:
    """Returns the zone in a heading such as `Date Time, GMT-04:00`, `time_utc` or `Date-Time (EDT)`."""
    if unsigned_offset_in(heading):
        return None
    if match := re.search(r"Etc/GMT[+-]\d\d?", heading):  # whose sign is the other way round
        return match[0]
    heading = _with_usual_offset(heading)
    if match := re.search(rf"(?<![a-z])(?:UTC|GMT)(?: ?{OFFSET})?(?![a-z])", heading, re.I):
        return _offset_name(offset_ns(match) if match["sign"] else 0)
    if match := re.search(rf"[(\[]({'|'.join(_ABBREVIATIONS)})[)\]]", heading):
        return _offset_name(_ABBREVIATIONS[match[1]] * HOUR)
    match = re.search(_IANA_NAME, heading)
    return match and match[0]


def _with_usual_offset(heading: str) -> str:
    """Respells `UTC - 5`, `UTC+5.5` and `GMT+5h30`, of which only a part would be read."""

    def usual(match: re.Match[str]) -> str:
        sign, hours, rest = match.groups("00")
        minutes = {"0": "00", "5": "30", "50": "30", "75": "45"}.get(rest, rest)
        return f"UTC{'+' if sign == '+' else '-'}{hours}:{minutes}"

    return re.sub(_LOOSE_OFFSET, usual, heading)


def unsigned_offset_in(heading: str) -> str | None:
    """Returns an offset that has lost its sign, as when R makes `GMT.04.00` of `GMT-04:00`."""
    match = re.search(r"(?<![a-z])(?:UTC|GMT)[ ._](?!00\D?00)[01]\d[ :._]?[0-5]\d(?!\d)", heading, re.I)
    return match and match[0]


def names_zone(text: str) -> bool:
    """Returns whether a cell is the name or the offset of a zone other than UTC."""
    return bool(
        _ABBREVIATIONS.get(text) or re.fullmatch(rf"{_IANA_NAME}|(?:UTC|GMT)?[+-](?!00:00)\d\d:\d\d", text)
    )


def _offset_name(offset: int) -> str:
    return str(timezone(timedelta(microseconds=offset // 1000)))


def instants(readings: pl.Series, name: str, reading_zone: str) -> tuple[pl.Series, pl.Series]:
    """Returns the earliest and the latest instant at which zone `name` showed each of `readings`.

    All are epoch nanoseconds, and null where it never did. `reading_zone` explains an abbreviation.
    """
    offset = _abbreviated(name, reading_zone) if name != reading_zone and "/" not in name else None
    if offset is None and (fixed := zone(name).utcoffset(None)) is not None:
        offset = round(fixed.total_seconds()) * 10**9
    if offset is not None:
        shifted = readings - offset if offset else readings
        return shifted, shifted
    return _across_changes(readings, zone(name))


def _across_changes(readings: pl.Series, tz: tzinfo) -> tuple[pl.Series, pl.Series]:
    """Converts local times by the same zone rules as windows. Polars' own lag, and end in 2099."""
    faces = readings.fill_null(strategy="min").fill_null(0).to_numpy()
    if not len(faces):
        return readings, readings
    moments, offsets = changes_between(tz, int(faces.min()) - DAY, int(faces.max()) + DAY)
    ended = np.searchsorted(moments + offsets[:-1], faces, "right")
    begun = np.searchsorted(moments + offsets[1:], faces, "right")
    earliest, latest = (readings - pl.Series(offsets[each]) for each in (ended, begun))
    skipped = np.flatnonzero(ended > begun)
    return earliest.scatter(skipped, None), latest.scatter(skipped, None)


def _abbreviated(name: str, reading_zone: str) -> int:
    if isinstance(own := zone(reading_zone), ZoneInfo):
        for season in (datetime(2024, 1, 1, tzinfo=own), datetime(2024, 7, 1, tzinfo=own)):
            if season.tzname() == name and (offset := season.utcoffset()) is not None:
                return round(offset.total_seconds()) * 10**9
    if name.upper() in _ABBREVIATIONS:
        return _ABBREVIATIONS[name.upper()] * HOUR
    example = "Asia/Kolkata" if name == "IST" else "America/Chicago"
    raise InvalidValueError(
        f"its times are in {name!r}, which does not name one zone; give it, as in --input-tz {example}"
    )
