"""Spells out the keys of entries: as a dict for each entry, or as an array for each key."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice, repeat
from typing import Any

import numpy as np

from thinghistory.core import values
from thinghistory.core.catalog import Catalog
from thinghistory.core.entries import Entries
from thinghistory.core.parameters import SUFFIXES
from thinghistory.core.recipe import BITS, BRACKETS, VALUE
from thinghistory.core.table import Array, Table, changes, edges_from, edges_of, ranks, stable_order

_WORTH_A_DISPLAY, _LONGEST_DISPLAY = 16, 200  # entries; keys


def _labels(cells: Table, catalog: Catalog) -> Array:
    return np.asarray(catalog.series.name[cells.series] * 2 + (cells.keys >= BRACKETS))


def _spelled(label: int, catalog: Catalog) -> str:
    name = catalog.property_names[label // 2]
    return f"[{name}]" if label % 2 else name


def _slots(cells: Table) -> list[tuple[str, int, str]]:
    """The column, the bit and the suffix of each kind of key that cells can have."""
    return [
        ("", VALUE, ""),
        *((name, BITS[name], SUFFIXES[name]) for name in SUFFIXES if name in vars(cells)),
    ]


def dicts(
    entries: Entries, catalog: Catalog, convert: Callable[[Any], Any] | None = None
) -> Iterator[dict[str, Any]]:
    """Each entry's `values`. `convert` is applied to text, bytes, lists and dicts."""
    cells, slots = entries.cells, _slots(entries.cells)
    labels, inverse = ranks(_labels(cells, catalog))
    spelled = (_spelled(label, catalog) for label in labels.tolist())
    names = np.array([[name + suffix for *_, suffix in slots] for name in spelled], object)
    table = np.empty((len(cells), len(slots)), object)
    table[:, 0] = values.decode(cells)
    if convert and len(packed := np.flatnonzero(cells.kind == values.PACKED)):
        table[packed, 0] = np.fromiter(map(convert, table[packed, 0]), object)
    for position, (column, _, _) in enumerate(slots[1:], 1):
        table[:, position] = getattr(cells, column)
    bits, size = np.array([bit for _, bit, _ in slots], np.uint16), int(entries.rows.size[0])
    if (entries.rows.size == size).all() and all(
        (each[size:] == each[:-size]).all() for each in (inverse, cells.keys)
    ):
        shown = (cells.keys[:size, None] & bits != 0).ravel()  # every entry has the same keys
        if len(entries) >= _WORTH_A_DISPLAY and 0 < shown.sum() <= _LONGEST_DISPLAY:
            keys = names[inverse[:size]].ravel()[shown].tolist()
            return map(_display(len(keys))(*keys), *table.reshape(len(entries), -1).T[shown].tolist())
    shown = cells.keys[:, None] & bits != 0
    sizes = np.diff(edges_from(shown.sum(axis=1))[entries.edges])
    pairs = zip(names[inverse][shown].tolist(), table[shown].tolist(), strict=True)
    return map(dict, map(islice, repeat(pairs), sizes.tolist()))


@cache
def _display(count: int) -> Callable[..., Callable[..., dict[str, Any]]]:
    """Takes the keys, and then the values. A dict display is twice as fast as `dict(zip(...))`."""
    keys, cells, pairs = (
        ", ".join(map(form.format, range(count))) for form in ("k{0}", "v{0}", "k{0}: v{0}")
    )
    return eval(f"lambda {keys}: lambda {cells}: {{{pairs}}}")  # type: ignore[no-any-return]


def arrays(entries: Entries, catalog: Catalog) -> Iterator[tuple[str, Array]]:
    labels, cells = _labels(entries.cells, catalog), entries.cells
    by_label = stable_order(labels)
    edges = edges_of(changes(labels[by_label])).tolist()
    rows = np.repeat(np.arange(len(entries)), entries.rows.size)
    for first, last in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        own = by_label[first:last]
        name, keys = _spelled(int(labels[own[0]]), catalog), cells.keys[own]
        always = np.bitwise_and.reduce(keys)
        for column, bit, suffix in _slots(cells):
            shown = own if always & bit else own[keys & bit != 0]
            if len(shown):
                found = getattr(cells, column)[shown] if column else _typed(cells, shown)
                yield (
                    name + suffix,
                    found if len(found) == len(entries) else _masked(found, rows[shown], len(entries)),
                )


def _typed(cells: Table, rows: Array) -> Array:
    kinds = cells.kind[rows]
    if kinds.min() == kinds.max() <= values.BOOL:
        return values.typed(int(kinds[0]), cells.bits[rows])
    return values.decode(cells.only("kind", "bits", "packed")[rows])


def _masked(found: Array, rows: Array, count: int) -> Array:
    """Under the mask a float is NaN, so that code which drops the mask does not see a zero."""
    data = np.full(count, {"f": np.nan, "O": None}.get(found.dtype.kind, 0), found.dtype)
    mask = np.ones(count, bool)
    data[rows], mask[rows] = found, False
    return np.ma.MaskedArray(data, mask)
