"""Recognises the names of time columns."""

import re

_DATES = "date datum fecha data day dia tag jour 日期 日付 дата"
_HOURS = "hour hr hh stunde heure hora ora uur"
_CLOCKS = f"time zeit uhrzeit tijd tid aika czas 时间 時刻 время {_HOURS}"
_STAMPS = (
    "timestamp datetime stamp ts t dt at epoch unix unixtime utc gmt zeitstempel zeitpunkt horodatage when"
)
_QUALIFIERS = "local and of s ms us ns sec secs seconds iso hh mm ss dd yy yyyy created recorded measured"

DATE_WORDS = frozenset(_DATES.split())
HOUR_WORDS = frozenset(_HOURS.split())
CLOCK_WORDS = frozenset(_CLOCKS.split())
_TIME_WORDS = DATE_WORDS | CLOCK_WORDS | frozenset(_STAMPS.split())

PARTS = [
    {"year", "yr", "yyyy", "yy", "jahr"},
    {"month", "mon", "mo", "mm", "monat"},
    {"day", "dy", "dd", "da", "tag"},
    HOUR_WORDS,
    {"minute", "min", "mn", "mm"},
    {"second", "sec", "ss", "sekunde"},
]


def words(name: str) -> set[str]:
    """Returns the words of a name, in snake or camel case too, without a remark in brackets."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?<=.)[(\[].*", "", name[:200]))
    return set(re.findall(r"[^\W\d_]+", name.casefold()))


def may_be_temperature(name: str) -> bool:
    """Returns whether only a capital T, as in `T1` or `T_in`, makes a name look like that of a time."""
    return "T" in name and words(name) & _TIME_WORDS == {"t"}


def is_time_name(name: str) -> bool:
    """Returns whether a name says time and nothing else."""
    return timeliness(name) == 2


def timeliness(name: str) -> int:
    """Returns 2 for a name such as `Date/Time`, 1 for one such as `start_time`, else 0."""
    found = words(name)
    if not found & _TIME_WORDS:
        return 0
    return 1 if found - _TIME_WORDS - set(_QUALIFIERS.split()) else 2
