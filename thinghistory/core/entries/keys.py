"""Spells out the keys of entries: as a dict for each entry, or as an array for each key."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar import values
from thinghistory.core.columnar.table import Array, Table, changes, edges_from, edges_of, ranks, stable_order
from thinghistory.core.entries.entries import Entries
from thinghistory.core.parameters import SUFFIXES
from thinghistory.core.windows.recipe import BITS, BRACKETS, VALUE

_WORTH_A_DISPLAY, _LONGEST_DISPLAY = 16, 200  # entries; keys


def _labels(cells: Table, catalog: Catalog) -> Array:
    return np.asarray(catalog.series.name[cells.series] * 2 + (cells.keys >= BRACKETS))


def _spelled(label: int, catalog: Catalog) -> str:
    name = catalog.property_names[label // 2]
    return f"[{name}]" if label % 2 else name


class _Slot(NamedTuple):
    """A kind of key."""

    column: str  # empty for the value itself
    bit: int
    suffix: str


def _slots(cells: Table) -> list[_Slot]:
    computed = (_Slot(name, BITS[name], suffix) for name, suffix in SUFFIXES.items() if name in vars(cells))
    return [_Slot("", VALUE, ""), *computed]


def dicts(
    entries: Entries, catalog: Catalog, convert: Callable[[Any], Any] | None = None
) -> Iterator[dict[str, Any]]:
    """Each entry's `values`. `convert` is applied to text, bytes, lists and dicts."""
    cells, slots, size = entries.cells, _slots(entries.cells), int(entries.rows.size[0])
    columns = [_values(cells, convert), *(getattr(cells, slot.column) for slot in slots[1:])]
    bits, labels = np.array([slot.bit for slot in slots], np.uint16), _labels(cells, catalog)
    if len(entries) >= _WORTH_A_DISPLAY and _are_alike(entries, labels):
        shown = np.argwhere(cells.keys[:size, None] & bits).tolist()
        if 0 < len(shown) <= _LONGEST_DISPLAY:
            keys = (_spelled(int(labels[cell]), catalog) + slots[slot].suffix for cell, slot in shown)
            lists = (columns[slot][cell::size].tolist() for cell, slot in shown)
            return _display(len(shown))(*keys, *lists)
    labels, inverse = ranks(labels)
    spelled = (_spelled(label, catalog) for label in labels.tolist())
    names = np.array([[name + slot.suffix for slot in slots] for name in spelled], object)
    table, marks = np.stack(columns, axis=1, dtype=object), cells.keys[:, None] & bits != 0
    sizes = np.diff(edges_from(marks.sum(axis=1))[entries.edges])
    pairs = zip(names[inverse][marks].tolist(), table[marks].tolist(), strict=True)
    return map(dict, map(islice, repeat(pairs), sizes.tolist()))


def _are_alike(entries: Entries, labels: Array) -> bool:
    """Whether every entry has the same keys."""
    size = int(entries.rows.size[0])
    return bool((entries.rows.size == size).all()) and all(
        (each[size:] == each[:-size]).all() for each in (labels, entries.cells.keys)
    )


def _values(cells: Table, convert: Callable[[Any], Any] | None = None) -> Array:
    """In their own dtype if they are numbers of one kind, and else as objects."""
    if cells.kind.min() == cells.kind.max() <= values.BOOL:
        return values.typed(int(cells.kind[0]), cells.bits)
    found = values.decode(cells)
    if convert and len(packed := np.flatnonzero(cells.kind == values.PACKED)):
        found[packed] = np.fromiter(map(convert, found[packed]), object)
    return found


@cache
def _display(count: int) -> Callable[..., Iterator[dict[str, Any]]]:
    """Takes the keys, and then a column for each. A dict display is twice as fast as `dict(zip(...))`."""
    keys, cells, pairs = (
        ", ".join(map(form.format, range(count))) for form in ("k{0}", "v{0}", "k{0}: v{0}")
    )
    return eval(f"lambda {keys}, *columns: ({{{pairs}}} for {cells}, in zip(*columns))")  # type: ignore[no-any-return]


def arrays(entries: Entries, catalog: Catalog) -> Iterator[tuple[str, Array]]:
    if not len(entries.cells):
        return
    labels, slots = _labels(entries.cells, catalog), _slots(entries.cells)
    rows = np.repeat(np.arange(len(entries)), entries.rows.size)
    for own in _by_property(entries, labels):
        name, cells = _spelled(int(labels[own][0]), catalog), entries.cells.plus(row=rows)[own]
        always = np.bitwise_and.reduce(cells.keys)
        for slot in slots:
            if len(shown := cells if always & slot.bit else cells[cells.keys & slot.bit != 0]):
                found = np.array(getattr(shown, slot.column) if slot.column else _values(shown))
                whole = len(found) == len(entries)
                yield name + slot.suffix, found if whole else _masked(found, shown.row, len(entries))


def _by_property(entries: Entries, labels: Array) -> Iterable[Array | slice]:
    """The cells of each label."""
    if _are_alike(entries, labels):
        size = int(entries.rows.size[0])
        return (slice(first, None, size) for first in np.argsort(labels[:size]).tolist())
    by_label = stable_order(labels)
    return np.split(by_label, edges_of(changes(labels[by_label]))[1:-1])


def _masked(found: Array, rows: Array, count: int) -> Array:
    """Under the mask a float is NaN, so that code which drops the mask does not see a zero."""
    data = np.full(count, {"f": np.nan, "O": None}.get(found.dtype.kind, 0), found.dtype)
    mask = np.ones(count, bool)
    data[rows], mask[rows] = found, False
    return np.ma.MaskedArray(data, mask)
