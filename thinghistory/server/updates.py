"""JSON updates, checked and made into tables for the recorder. Each thing's updates keep their order."""

from collections.abc import Iterator
from itertools import chain, count
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.names import checked_name
from thinghistory.core.rows import Rows
from thinghistory.formats.pivot import Cells, pivot
from thinghistory.server.instants import body_ns

_FIELDS = frozenset(("thing", "values", "at"))
_SHAPE = 'an object with "thing", "values" and, if you like, "at"'


def checked_update(update: Any, path: str) -> tuple[str, dict[str, Any], int | None]:
    """The thing, the values and the time."""
    if not isinstance(update, dict):
        raise InvalidTypeError(f"{path} must be {_SHAPE}")
    for field in update.keys() - _FIELDS:
        raise InvalidValueError(f"{path} has the field {field!r:.60}, but must be {_SHAPE}")
    if not isinstance(update.get("values"), dict):
        raise InvalidTypeError(f'{path} needs "values", an object of property names and values')
    at = update.get("at")
    thing = checked_name(update.get("thing"), f'the "thing" of {path}')
    return thing, update["values"], None if at is None else body_ns(at, f'the "at" of {path}')


def tables_of(updates: list[Any], now_ns: int) -> list[Rows]:
    try:
        things, values, times = _columns(updates, now_ns)
    except (AttributeError, KeyError, TypeError, ValueError):
        for number, update in enumerate(updates):
            checked_update(update, f"update {number}")
        raise
    thing_index, distinct_things = _codes(things)
    name_index, names = _codes(list(chain.from_iterable(values)))
    rows = np.repeat(np.arange(len(values)), np.fromiter(map(len, values), np.intp, len(values)))
    parts = list(_by_type(list(chain.from_iterable(map(dict.values, values)))))
    return pivot(distinct_things, thing_index, times.view("M8[ns]"), Cells(names, rows, name_index, parts))


def _columns(updates: list[Any], now_ns: int) -> tuple[list[str], list[dict[str, Any]], NDArray[np.int64]]:
    """Raises, with no useful message, wherever `checked_update` would."""
    things, values = list(map(itemgetter("thing"), updates)), list(map(itemgetter("values"), updates))
    stamps = [update.get("at") for update in updates]
    if not _FIELDS.issuperset(chain.from_iterable(updates)) or set(map(type, values)) - {dict}:
        raise ValueError
    if bool in map(type, stamps):  # True would pass for the 1 that it equals
        raise TypeError
    for thing in set(things):
        checked_name(thing, "thing")
    times = {at: now_ns if at is None else body_ns(at, "at") for at in set(stamps)}
    return things, values, np.fromiter(map(times.__getitem__, stamps), np.int64, len(stamps))


def _codes(items: list[Any]) -> tuple[NDArray[np.intp], list[Any]]:
    numbers = dict(zip(dict.fromkeys(items), count()))
    return np.fromiter(map(numbers.__getitem__, items), np.intp, len(items)), list(numbers)


def _by_type(cells: list[Any]) -> Iterator[tuple[NDArray[np.intp], NDArray[Any]]]:
    type_index, types = _codes(list(map(type, cells)))
    objects = np.fromiter(cells, object, len(cells))
    for number, kind in enumerate(types):
        members = np.flatnonzero(type_index == number)
        values = objects[members]
        typed = kind in (float, bool) or (kind is int and values.max() < 2**63)
        yield members, values.astype(kind) if typed else values
