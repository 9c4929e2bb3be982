"""The spellings of a time. One cell's shape gives the format with which Polars reads all cells like it.

An offset is literal text in its format: that keeps Polars on its path for fixed widths, five times quicker.
"""

import re
from functools import cache

import attrs
import polars as pl

from thinghistory.core.time.instants import DAY
from thinghistory.formats.table import clean_text

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_YEAR = r"(?:(?P<Y>\d{4})|(?P<y>\d\d))"
_DATES = [
    r"(?P<Y>\d{4})[-/._年] ?(?P<m>\d\d?)[-/._月] ?(?P<d>\d\d?)[.日]?",
    rf"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?{_YEAR}",
    rf"(?P<d>\d\d?)[-/. ]{{0,2}}(?P<B>{_MONTH})[-/., ]{{0,2}}{_YEAR}",
    rf"(?P<B>{_MONTH})[-/. ]{{1,2}}(?P<d>\d\d?)[-/, ]{{1,2}}{_YEAR}",
    rf"(?P<Y>\d{{4}})[-/ ](?P<B>{_MONTH})[-/ ](?P<d>\d\d?)",
    r"(?P<Y>(?:19|20)\d\d)(?P<m>0[1-9]|1[0-2])(?P<d>[0-2]\d|3[01])",
]
_HALF = r"(?: ?(?P<p>[AP]M))?"
_CLOCK = rf"(?P<H>\d\d?)(?P<mark>[:.h_-]|(?<=\d\d))(?P<M>\d\d)(?:(?P=mark)(?P<S>\d\d)(?P<f>\.\d+)?)?{_HALF}"
OFFSET = r"(?P<sign>[+\u2212-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?"
_ZONE_NAME = r"Z|utc|(?-i:[A-Z]{3,4})|[A-Z]+/[A-Z_/-]+"
_ZONE = rf"(?:UTC|GMT)? ?{OFFSET}(?: ?\[.*\]| \(.*\)| [A-Z]{{3,4}})?|(?P<zone>{_ZONE_NAME})"
_TAIL = rf"(?:(?:[T _:-]|, ?| - | at |(?<=\d{{8}})){_CLOCK}(?: ?(?:{_ZONE}))?)?"
_SHAPES = [*(date + _TAIL for date in _DATES), r"(?P<Y>(?:19|20)\d\d)-(?P<m>0[1-9]|1[0-2])"]
_CLOCK_ALONE = rf"{_CLOCK}(?: ?(?:{_ZONE}))?"

_MONTH_NAMES = {  # German, French, Spanish, Italian, Portuguese and Dutch
    "Jan": r"j[aä]n\w*|ene(?:ro)?|gen(?:naio)?",
    "Feb": r"f[eé][bv]\w*",
    "Mar": r"m(?:a|ä|aa)r\w*|mr[zt]",
    "Apr": r"a[pbv]r\w*",
    "May": r"ma[iy]o?|mag(?:gio)?|mei",
    "Jun": r"jun\w*|juin|giu(?:gno)?",
    "Jul": r"jui?l\w*|lug(?:lio)?",
    "Aug": r"aug\w*|août|ago(?:sto)?",
    "Sep": r"se[pt]\w*",
    "Oct": r"o[cktu]t\w*",
    "Nov": r"nov\w*",
    "Dec": r"d[eéi][cz]\w*",
}

# Rewrites, for `re` and Polars alike, that bring rarer spellings to one of the shapes.
_TIDYING = [
    (r"^[\[']\s*(.*?)\s*[\]']?$", r"\1"),
    (r"^#\s*(.*?)\s*#$", r"\1"),  # as Visual Basic writes it; one sign alone starts a comment
    (r"\s\s+", " "),
    (r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? ", ""),
    (r"(?i)(\d)(?:st|nd|rd|th)\b", r"\1"),
    *((rf"(?i)(?: de)? (?:{names})\.?(?: de)? ", f" {month} ") for month, names in _MONTH_NAMES.items()),
    (r"(?i)\bsept\b", "Sep"),
    (r"(?i)([ap])\. ?m\.?", r"\1M"),
    (r"(\d:\d\d) ?([ap])$", r"\1\2M"),
    (r"((?:^|[ T_])\d\d?[:.]\d\d[:.]\d\d)[,:](\d+)", r"\1.\2"),
    (r"^([A-Za-z]{3} \d\d?) (\d\d:\S+(?: [A-Z]+)?) (\d{4})$", r"\1 \3 \2"),
    (r"(?i)^(\d\d?:[\d:.]+(?: ?[ap]m)?),? (.*\d\d)$", r"\2 \1"),
    (r"(?i)^(\S*\d[-/.]\d\d?[-/.]\d+[T ]\d\d?)( ?[ap]m)?$", r"\1:00\2"),
    (r"(?i) ((?:1[3-9]|2[0-3]):[\d:.]+) ?pm| (00?:[\d:.]+) ?am", r" \1\2"),
    (r"^((?:19|20)\d{8})$", r"\g<1>00"),
    (r" Uhr$", ""),
]
_ORDERS = {"dmy": ("%d", "%m", "%y"), "mdy": ("%m", "%d", "%y"), "ymd": ("%y", "%m", "%d")}


@attrs.frozen
class Spelling:
    """`shift_ns` is added to what `format` reads. `zone` is the name of the zone, if the cell has one."""

    format: str
    shift_ns: int = 0
    zone: str | None = None


def tidy(cells: pl.Series) -> pl.Series:
    text = pl.first()
    for pattern, replacement in _TIDYING:
        text = text.str.replace_all(pattern, re.sub(r"\\(?:g<)?(\d)>?", r"${\1}", replacement))
    return clean_text(cells).to_frame().select(text).to_series()


def tidy_one(cell: str) -> str:
    """Cleans up the text of one time. A cell that has a known shape, or cannot be a time, stays as it is."""
    if not re.search("[0-9]", cell) or shape_of(cell):
        return cell
    cell = " ".join(cell.split())
    for pattern, replacement in _TIDYING:
        cell = re.sub(pattern, replacement, cell)
    return cell


def shape_of(cell: str) -> re.Match[str] | None:
    """Returns the parts of a date, with or without a time of day."""
    return next(filter(None, (_compiled(shape).fullmatch(cell) for shape in _SHAPES)), None)


@cache
def _compiled(shape: str) -> re.Pattern[str]:
    """Compiles a shape on first use: most files need one, and each takes a millisecond."""
    return re.compile(shape, re.I | re.A)


def is_clock(cell: str) -> bool:
    return bool(_compiled(_CLOCK_ALONE).fullmatch(cell))


def is_half_of_day(cell: str) -> bool:
    return bool(re.fullmatch(r"[ap]\.? ?m\.?", cell.strip(), re.I))


def offset_ns(match: re.Match[str]) -> int:
    """Returns the offset that `OFFSET` matched."""
    minutes = int(match["hours"]) * 60 + int(match["minutes"] or 0)
    return minutes * 60 * 10**9 * (1 if match["sign"] == "+" else -1)


def needs_order(shape: re.Match[str]) -> bool:
    return "first" in shape.groupdict()


def spelling_of(shape: re.Match[str], order: str = "dmy") -> Spelling:
    """Returns the spelling of a shape. `order` is that of day, month and year, as in 01/02/03."""
    parts = {name: text for name, text in shape.groupdict().items() if text is not None}
    directives = {name: f"%{name}" for name in "YymdBHMSp" if name in parts}
    if needs_order(shape):
        ordered = zip(("first", "second", "y"), _ORDERS[order], strict=True)
        directives |= {name: each for name, each in ordered if name in parts}
    if "B" in parts and len(parts["B"]) == 3:
        directives["B"] = "%b"
    if "p" in parts:
        directives["H"] = "%I"
    if "f" in parts:
        digits = len(parts["f"]) - 1
        directives["f"] = f".%{digits}f" if digits in (3, 6, 9) else "%.f"
    shift = -offset_ns(shape) if "sign" in parts else 0
    if parts.get("H") == "24" and not any(float(parts.get(name, 0)) for name in "MSf"):
        directives = {name: each for name, each in directives.items() if name not in ("H", "M", "S", "f")}
        shift += DAY
    text = shape.string
    pieces, position = [], 0
    for name in sorted(directives, key=shape.start):
        pieces += [text[position : shape.start(name)].replace("%", "%%"), directives[name]]
        position = shape.end(name)
    pieces.append(text[position:].replace("%", "%%"))
    return Spelling("".join(pieces), shift, "UTC" if "sign" in parts else parts.get("zone"))
