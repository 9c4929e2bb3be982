"""Whether 01/02/03 has its day, month or year first. Any row may settle it; no guess is silent."""

import re
from collections.abc import Callable, Iterable
from datetime import date

import polars as pl

from thinghistory.core.errors import InvalidValueError

_DATE = r"(?:^|[ \['#])[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{2,4}"
_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_HINTS = {"dmy": r"(dd|tt|jj)\W?mm\W?(yy|jj|aa)", "mdy": r"mm\W?dd\W?yy", "ymd": r"\byy\W?mm\W?dd"}

Numbers = tuple[int, ...]


def settle(columns: Iterable[pl.Series], heading: str, note: Callable[[str], None]) -> str:
    """Returns the order of the dates in `columns`, which are read only as far as needed."""
    for order, hint in _HINTS.items():
        if re.search(hint, heading, re.I):
            return order
    dates: set[Numbers] = set()
    example, orders = "", list(_WORDS)
    for cells in columns:
        for text in cells.str.extract_all(_DATE).list.first().drop_nulls().unique(maintain_order=True):
            example = example or text.lstrip(" ['#")
            dates.add(tuple(map(int, re.findall("[0-9]+", text))))
        orders = _possible(dates)
        if len(orders) == 1:
            return orders[0]
    if len({tuple(_read(numbers, order) for numbers in dates) for order in orders}) == 1:
        return orders[0]
    usual = _usual(orders, dates, example)
    if len({tuple(_read(numbers, order) for numbers in dates) for order in usual}) == 1:
        note(f"dates such as {example} were read {_WORDS[usual[0]]}; if that is wrong, give --date-order")
        return usual[0]
    choices = " or ".join(f"--date-order {order} ({_WORDS[order]})" for order in usual)
    raise InvalidValueError(
        f"no row settles the order of day and month in dates such as {example}; "
        f"give {choices}, or --time-format"
    )


def _read(numbers: Numbers, order: str) -> date | None:
    parts = dict(zip(order, numbers, strict=True))
    try:
        return date(parts["y"] + (2000 if parts["y"] < 100 else 0), parts["m"], parts["d"])
    except ValueError:
        return None


def _distinct(dates: set[Numbers], position: int) -> int:
    return len({numbers[position] for numbers in dates})


def _possible(dates: set[Numbers]) -> list[str]:
    """Returns the orders that fit the most dates. A number that varies more than the last one is no year."""
    fits = {order: sum(_read(numbers, order) is not None for numbers in dates) for order in _WORDS}
    orders = [order for order in fits if fits[order] == max(fits.values())]
    if len(orders) > 1 and _distinct(dates, 0) > _distinct(dates, 2):
        return [order for order in orders if order != "ymd"]
    return orders


def _usual(orders: list[str], dates: set[Numbers], example: str) -> list[str]:
    """Drops the orders that hardly anyone writes: month first with points, and year first without dashes."""
    unusual = {"mdy"} if "." in example else set()
    if "-" not in example and _distinct(dates, 2) <= _distinct(dates, 0):
        unusual.add("ymd")
    return [order for order in orders if order not in unusual] or orders
