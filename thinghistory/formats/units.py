"""Finds the units of a table's columns: in a row under the header, in their names, or in a column."""

import re
from collections.abc import Sequence

_KNOWN = (
    r".*[°º℃].*|(?:[µμmk]?g|m|km|W)/\S+|deg.*|volts?"
    r"|%|(?-i:[hk]?Pa|m?bar|pp[mb]|[mk]?[VAW]h?|mm|Hz|rpm|lux|dBm?|[CFKms]|knots)"
)
# What a row of units may have, under the columns of times too.
IN_ROW = re.compile(rf"[(\[].*[)\]]|{_KNOWN}|units?|yyyy.*|dd\W.*|hh:.*|-|(?-i:TS|RN)", re.I)

# A long table has one of these columns, with the unit of a column of values.
UNIT_COLUMNS = "unit", "units", "unit_of_measurement", "attributes/unit_of_measurement"
VALUE_COLUMNS = "state", "value", "_value"

_LONGEST = 32


def cleaned(text: str) -> str:
    """Returns a unit without its brackets, or nothing if the text is none."""
    unit = re.sub(r"^[(\[](.*)[)\]]$", r"\1", text.strip()).strip()
    return unit if len(unit) <= _LONGEST and unit.isprintable() and unit not in ("-", "TS", "RN") else ""


def row_of_units(rows: Sequence[Sequence[str]]) -> Sequence[str]:
    """Returns the one among the rows under a header that has the most units, or no cells."""
    counts = [sum(bool(IN_ROW.fullmatch(cell)) for cell in row) for row in rows]
    return rows[counts.index(max(counts))] if any(counts) else ()


def in_name(name: str) -> str:
    """Returns the unit in a name such as `flow [l/min]`, `temp (°C)` or `Temp, °C (serial 1)`."""
    if found := re.search(r"(?<=\S) ?\[([^\[\]]*[^\[\]\d][^\[\]]*)\]$", name):
        return cleaned(found[1])
    parts = re.findall(r"\(([^()]+)\)$|, (\S+)(?= \(|$)", name)
    return next(
        (cleaned(a + b) for a, b in parts if re.fullmatch(rf"{_KNOWN}|m[³3]|\w+/\w{{1,3}}[²³]?", a + b)), ""
    )
