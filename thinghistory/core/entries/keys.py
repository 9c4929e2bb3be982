"""Builds the keys and values of entries: as a dict for each entry, or as an array for each key."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice, repeat
from typing import Any

import numpy as np

from thinghistory.core import aggregates
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, changes, edges_from, edges_of, ranks, stable_order
from thinghistory.core.columnar.samples import Values
from thinghistory.core.entries.entries import Entries, Properties, is_present
from thinghistory.core.windows.recipe import IN_BRACKETS, SHOWS_VALUE

_WORTH_A_DISPLAY, _LONGEST_DISPLAY = 16, 200  # entries; keys


def _labels(properties: Properties, catalog: Catalog) -> Array:
    """Numbers the properties by how their names are spelled."""
    return np.asarray(catalog.series.name[properties.series] * 2 + (properties.form >= IN_BRACKETS))


def _spelled(label: int, catalog: Catalog) -> str:
    name = catalog.property_names[label // 2]
    return f"[{name}]" if label % 2 else name


def _suffixes(properties: Properties) -> list[str]:
    """Returns the ending of the value's key, and then of each aggregate's."""
    return ["", *(aggregates.named(name).suffix for name in vars(properties.results))]


def _shown(properties: Properties) -> list[Array]:
    """Marks, for each of `_suffixes`, the properties that have such a key."""
    return [properties.form & SHOWS_VALUE != 0, *map(is_present, vars(properties.results).values())]


def dicts(
    entries: Entries, catalog: Catalog, convert: Callable[[Any], Any] | None = None
) -> Iterator[dict[str, Any]]:
    """Yields each entry's `values`. `convert` is applied to text, bytes, lists and dicts."""
    own, size = entries.properties, int(entries.rows.size[0])
    columns = [_values(own, convert), *vars(own.results).values()]
    suffixes, shown, labels = _suffixes(own), _shown(own), _labels(own, catalog)
    if len(entries) >= _WORTH_A_DISPLAY and _repeat(entries, labels, *shown):
        places = np.argwhere(np.stack([marks[:size] for marks in shown], axis=1)).tolist()
        if 0 < len(places) <= _LONGEST_DISPLAY:
            keys = (_spelled(int(labels[row]), catalog) + suffixes[column] for row, column in places)
            return _display(len(places))(
                *keys, *(columns[column][row::size].tolist() for row, column in places)
            )
    labels, inverse = ranks(labels)
    spelled = (_spelled(label, catalog) for label in labels.tolist())
    names = np.array([[name + suffix for suffix in suffixes] for name in spelled], object)
    table, marks = np.stack(columns, axis=1, dtype=object), np.stack(shown, axis=1)
    sizes = np.diff(edges_from(marks.sum(axis=1))[entries.edges])
    pairs = zip(names[inverse][marks].tolist(), table[marks].tolist(), strict=True)
    return map(dict, map(islice, repeat(pairs), sizes.tolist()))


def _repeat(entries: Entries, *columns: Array) -> bool:
    """Returns whether these columns of the properties are the same in every entry."""
    size = int(entries.rows.size[0])
    return bool((entries.rows.size == size).all()) and all((c[size:] == c[:-size]).all() for c in columns)


def _values(own: Values, convert: Callable[[Any], Any] | None = None) -> Array:
    """Returns the values in their own dtype if they are numbers of one kind, and else as objects."""
    if own.kind.min() == own.kind.max() <= values.BOOL:
        return values.typed(int(own.kind[0]), own.bits)
    found = own.decoded()
    if convert and len(packed := np.flatnonzero(own.kind == values.PACKED)):
        found[packed] = np.fromiter(map(convert, found[packed]), object)
    return found


@cache
def _display(count: int) -> Callable[..., Iterator[dict[str, Any]]]:
    """Compiles a function that takes `count` keys and then their columns, and yields a dict for each row.

    With `dict(zip(...))` in place of this dict display, iterating over entries takes a quarter longer. The
    source depends on `count` alone, and holds no caller's text.
    """
    keys, items, pairs = (
        ", ".join(map(form.format, range(count))) for form in ("k{0}", "v{0}", "k{0}: v{0}")
    )
    return eval(f"lambda {keys}, *columns: ({{{pairs}}} for {items}, in zip(*columns))")  # type: ignore[no-any-return]


def arrays(entries: Entries, catalog: Catalog) -> Iterator[tuple[str, Array]]:
    """Yields each key with its array, which is masked where an entry lacks the key."""
    if not len(entries.properties):
        return
    labels, suffixes = _labels(entries.properties, catalog), _suffixes(entries.properties)
    all_rows, all_shown = np.repeat(np.arange(len(entries)), entries.rows.size), _shown(entries.properties)
    always = [marks.all() for marks in all_shown]
    for index in _by_label(entries, labels):
        name, own, rows = _spelled(int(labels[index][0]), catalog), entries.properties[index], all_rows[index]
        for number, result in enumerate([None, *vars(own.results).values()]):
            shown = slice(None) if always[number] else all_shown[number][index]
            if len(rows[shown]):
                found = np.array(_values(Values.of(own)[shown]) if result is None else result[shown])
                whole = len(found) == len(entries)
                yield name + suffixes[number], found if whole else _masked(found, rows[shown], len(entries))


def _by_label(entries: Entries, labels: Array) -> Iterable[Array | slice]:
    """Returns the index of each label's properties."""
    if _repeat(entries, labels):
        size = int(entries.rows.size[0])
        return (slice(first, None, size) for first in np.argsort(labels[:size]).tolist())
    by_label = stable_order(labels)
    return np.split(by_label, edges_of(changes(labels[by_label]))[1:-1])


def _masked(found: Array, rows: Array, count: int) -> Array:
    """Spreads values over `count` rows. Masked floats are NaN, so dropping the mask shows no zero."""
    data = np.full(count, {"f": np.nan, "O": None}.get(found.dtype.kind, 0), found.dtype)
    mask = np.ones(count, bool)
    data[rows], mask[rows] = found, False
    return np.ma.MaskedArray(data, mask)
