"""Updates as Python objects: those of a JSON body are checked, and many are laid out in columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thinghistory.core import checks
from thinghistory.core.columnar.arrays import edges_from, spread
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.core.time.instants import instant_ns, instants_ns
from thinghistory.core.time.parsing import parse_iso
from thinghistory.formats.influx.line_protocol import Point, Points
from thinghistory.formats.pivot import Fields, Index

_FIELDS = frozenset(("thing", "values", "at"))
_SHAPE = 'an object with "thing", "values" and, if you like, "at"'


def checked_update(update: Any, path: str) -> Point:
    if not isinstance(update, dict):
        raise InvalidTypeError(f"{path} must be {_SHAPE}")
    if unknown := update.keys() - _FIELDS:
        raise InvalidValueError(f"{path} has the field {min(unknown)!r:.60}, but must be {_SHAPE}")
    if not isinstance(update.get("values"), dict):
        raise InvalidTypeError(f'{path} needs "values", an object of property names and values')
    at = update.get("at")
    thing = checks.name(update.get("thing"), f'the "thing" of {path}')
    return Point(thing, update["values"], None if at is None else body_ns(at, f'the "at" of {path}'))


def body_ns(at: Any, field: str) -> int:
    """Returns the epoch nanoseconds of an update's time: RFC 3339 with an offset, or epoch seconds."""
    if type(at) not in (str, int, float):
        raise InvalidTypeError("must be an RFC 3339 time or epoch seconds", field, brief(at))
    return parse_iso(at, field, None, ", or epoch seconds") if type(at) is str else instant_ns(at, field)


def each_checked(updates: list[Any]) -> list[Point]:
    return [checked_update(update, f"update {number}") for number, update in enumerate(updates)]


def checked_updates(updates: list[Any], now_ns: int) -> Points:
    """Checks updates in bulk, and one by one only to name a fault."""
    try:
        things, values = list(map(itemgetter("thing"), updates)), list(map(itemgetter("values"), updates))
        if not _FIELDS.issuperset(chain.from_iterable(updates)) or set(map(type, values)) - {dict}:
            raise ValueError
        for thing in set(things):
            checks.name(thing, "thing")
        times = _times([update.get("at") for update in updates], now_ns)
    except KeyError, TypeError, ValueError:
        each_checked(updates)
        raise
    return _laid_out(things, values, times)


def gathered(points: Sequence[Point], now_ns: int) -> Points:
    things, values, stamps = zip(*points, strict=True)
    return _laid_out(things, values, np.array([now_ns if at is None else at for at in stamps], np.int64))


def _times(stamps: list[Any], now_ns: int) -> NDArray[np.int64]:
    types = set(map(type, stamps))
    if types <= {int, float}:
        return instants_ns(stamps)
    if bool in types:  # True would pass for the 1 that it equals
        raise TypeError
    times = {at: now_ns if at is None else body_ns(at, "at") for at in set(stamps)}
    return np.fromiter(map(times.__getitem__, stamps), np.int64, len(stamps))


def _laid_out(things: Sequence[str], values: Sequence[dict[str, Any]], times: NDArray[np.int64]) -> Points:
    """Lays updates out in columns. Most share their names, so names are looked up once for each shape."""
    thing_index, distinct_things = _codes(things)
    shape_index, shapes = _codes(list(map(tuple, values)))
    name_index, names = _codes(list(chain.from_iterable(shapes)))
    widths = np.fromiter(map(len, shapes), np.intp, len(shapes))
    rows = np.repeat(np.arange(len(values)), widths[shape_index])
    slots = spread(edges_from(widths)[shape_index], widths[shape_index])
    parts = list(_by_type(list(chain.from_iterable(map(dict.values, values)))))
    cells = Fields(names, rows, name_index[slots], parts)
    return Points(distinct_things, thing_index, times.view("M8[ns]"), cells)


def _codes(items: Sequence[Any]) -> tuple[Index, list[Any]]:
    """Returns each item's index among the distinct ones, and those."""
    if items and items.count(items[0]) == len(items):
        return np.zeros(len(items), np.intp), [items[0]]
    numbers: defaultdict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, items), np.intp, len(items)), list(numbers)


def _by_type(cells: list[Any]) -> Iterator[tuple[Index, NDArray[Any]]]:
    type_index, types = _codes(list(map(type, cells)))
    objects = np.fromiter(cells, object, len(cells))
    for number, kind in enumerate(types):
        members = np.flatnonzero(type_index == number)
        values = objects[members]
        typed = kind in (float, bool) or (kind is int and values.max() < 2**63)
        yield members, values.astype(kind) if typed else values
