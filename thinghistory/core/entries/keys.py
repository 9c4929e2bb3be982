"""Builds the keys and values of entries: as a dict for each entry, or as an array for each key."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice, repeat
from typing import Any

import msgpack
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


def _results(properties: Properties, *, by_state: bool = False) -> dict[str, Array]:
    """Returns the results that give one key each, or else those that give one for each state, by suffix."""
    found = ((aggregates.named(name), result) for name, result in vars(properties.results).items())
    return {each.suffix: result for each, result in found if each.by_state == by_state}


def _shown(properties: Properties, results: dict[str, Array]) -> list[Array]:
    """Marks the properties that show their value, and then those that show each of the results."""
    return [properties.form & SHOWS_VALUE != 0, *map(is_present, results.values())]


def _states(properties: Properties, rows: Array, catalog: Catalog) -> Iterator[tuple[int, str, float]]:
    """Yields the row, the key and the result of each state."""
    for suffix, result in _results(properties, by_state=True).items():
        present = is_present(result)
        columns = rows[present].tolist(), _labels(properties[present], catalog).tolist(), result[present]
        for row, label, packed in zip(*columns, strict=True):
            prefix = _spelled(label, catalog) + suffix
            yield from ((row, prefix + state, amount) for state, amount in msgpack.unpackb(packed).items())


def dicts(
    entries: Entries, catalog: Catalog, convert: Callable[[Any], Any] | None = None
) -> Iterator[dict[str, Any]]:
    """Yields each entry's `values`. `convert` is applied to text, bytes, lists and dicts."""
    if not len(entries.properties):
        return ({} for _ in range(len(entries)))
    if not _results(entries.properties, by_state=True):
        return _dicts(entries, catalog, convert)
    found, rows = list(_dicts(entries, catalog, convert)), np.arange(len(entries)).repeat(entries.rows.size)
    for row, key, amount in _states(entries.properties, rows, catalog):
        found[row][key] = amount
    return iter(found)


def _dicts(
    entries: Entries, catalog: Catalog, convert: Callable[[Any], Any] | None
) -> Iterator[dict[str, Any]]:
    """Does `dicts` without the keys of states."""
    own, size = entries.properties, int(entries.rows.size[0])
    results = _results(own)
    columns = [_values(own, convert), *results.values()]
    suffixes, shown, labels = ["", *results], _shown(own, results), _labels(own, catalog)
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
    labels, all_rows = _labels(entries.properties, catalog), np.arange(len(entries)).repeat(entries.rows.size)
    all_shown = _shown(entries.properties, _results(entries.properties))
    always = [marks.all() for marks in all_shown]
    for index in _by_label(entries, labels):
        name, own, rows = _spelled(int(labels[index][0]), catalog), entries.properties[index], all_rows[index]
        for number, (suffix, result) in enumerate([("", None), *_results(own).items()]):
            shown = slice(None) if always[number] else all_shown[number][index]
            if len(rows[shown]):
                found = np.array(_values(Values.of(own)[shown]) if result is None else result[shown])
                yield name + suffix, spread_over(found, rows[shown], len(entries))
        by_key = defaultdict[str, dict[int, float]](dict)
        for row, key, amount in _states(own, rows, catalog):
            by_key[key][row] = amount
        for key, amounts in sorted(by_key.items()):
            yield key, spread_over(np.array([*amounts.values()]), np.array([*amounts]), len(entries))


def _by_label(entries: Entries, labels: Array) -> Iterable[Array | slice]:
    """Returns the index of each label's properties."""
    if _repeat(entries, labels):
        size = int(entries.rows.size[0])
        return (slice(first, None, size) for first in np.argsort(labels[:size]).tolist())
    by_label = stable_order(labels)
    return np.split(by_label, edges_of(changes(labels[by_label]))[1:-1])


def spread_over(found: Array, rows: Array, count: int) -> Array:
    """Spreads values over `count` rows. Masked floats are NaN, so dropping the mask shows no zero."""
    if len(found) == count:
        return found
    data = np.full(count, {"f": np.nan, "O": None}.get(found.dtype.kind, 0), found.dtype)
    mask = np.ones(count, bool)
    data[rows], mask[rows] = found, False
    return np.ma.MaskedArray(data, mask)
