"""The grammar of InfluxDB line protocol, and why a line does not fit it.

The patterns mean the same to Polars and to `re`, and each text matches in one way only.
"""

import re

# A delimiter that follows a backslash is part of the name. Any other backslash stands for itself.
MEASUREMENT = r"(?:[^ ,\\\n]|\\+[^\\\n])+"
NAME = r"(?:[^ ,=\\\n]|\\+[^\\\n])+"
SERIES = rf"{MEASUREMENT}(?:,{NAME}={NAME})*"

TRUE = ["t", "T", "true", "True", "TRUE"]
FALSE = ["f", "F", "false", "False", "FALSE"]
OPEN_STRING = r'"(?:[^"\\]|\\(?s:.))*'
FLOAT = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
FLAG = "|".join(sorted(TRUE + FALSE, reverse=True))
VALUE = rf'(?:-?[0-9]+i|[0-9]+u|{FLOAT}|{FLAG}|{OPEN_STRING}")'
FIELD = rf"{NAME}={VALUE}"

POINT = rf"{SERIES} +{FIELD}(?:,{FIELD})*(?: +-?[0-9]+)?"
TIDY_POINTS = rf"^(?:{SERIES} {FIELD}(?:,{FIELD})*(?: -?[0-9]+)?\n)+$"  # no blank line, and no padding
UNFINISHED_POINT = rf"(?m:^)[ \t]*{SERIES} +(?:{FIELD},)*{NAME}={OPEN_STRING}\z"

# For `re` alone: points with no padding, no escape in a field and no number that could be out of range.
PLAIN_FIELD = (
    r"([^ ,=\\]+)=(?:(-?[0-9]{1,18})i"
    rf'|(-?[0-9]{{1,99}}(?:\.[0-9]+)?(?:[eE][+-]?[0-9][0-9]?)?)|({FLAG})|"([^"\\]*)")'
)
PLAIN_POINT = (
    rf"(?![#\t\r])(?P<series>{SERIES}) (?P<fields>{PLAIN_FIELD}(?:,{PLAIN_FIELD})*)"
    r"(?: (?P<stamp>-?[0-9]{1,19}))?\r?"
)


def fault(line: str) -> str:
    """Returns what is wrong with a line that is no point."""
    line = line[:100_000]
    series = re.match(SERIES, line)
    if not series:
        return "it does not start with a measurement"
    rest = line[series.end() :]
    if not rest:
        return "it has no fields"
    if rest[0] != " ":
        return f"a tag is not key=value, at {rest[:40]!r}"
    rest = re.sub(rf"^ +(?:{FIELD},)*", "", rest)
    if last := re.match(rf"{FIELD} +", rest):
        return f"the timestamp {rest[last.end() :][:40]!r} is not a whole number"
    if field := re.match(rf"({NAME})=([^ ,]*)", rest):
        return (
            f"the field {field[1][:40]!r} has the value {field[2][:40]!r}, "
            "which is no number, boolean or text in double quotes"
        )
    return f"a field is not key=value, at {rest[:40]!r}"


def sorted_series(series: str) -> str:
    """Returns a series key with its tags sorted by key. Escapes stay, so that no two keys merge."""
    if series.count(",") < 2:
        return series
    if "\\" not in series:
        measurement, *tags = series.split(",")
    else:
        measurement, *tags = re.findall(r"(?:[^,\\]|\\+[^\\])+", series)
    return ",".join([measurement, *sorted(tags, key=lambda tag: tag.rpartition("=")[0])])
