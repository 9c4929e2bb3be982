"""Finds the values that one recorder has and another lacks.

A value is known if the other has an equal one for the same thing, property and time. Repeats count: of three
equal values, with one known, two are new. Numbers are equal by size, as 12 may be saved again as 12.0,
and a number equals its text, as which it is kept outside a valid range.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from thinghistory.core.columnar.arrays import changes
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.ingest.rows import Rows
from thinghistory.formats.output.writing import pieces
from thinghistory.formats.pivot import codes
from thinghistory.formats.prefetch import prefetched
from thinghistory.formats.table import EXACT_FLOATS
from thinghistory.recording.recorder import Recorder

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,19})(?:\.[0-9]+)?(?:e[+-][0-9]+)?")  # as `repr` writes one


def new_values(source: Recorder, target: Recorder) -> Iterator[tuple[list[Rows], int]]:
    """Yields lists of tables of new values in time order, each with how many values were compared."""
    shared = sorted(set(source.things()) & set(target.things()))
    for batch in prefetched(_whole_instants(source.scan("*"))):
        tables = list(_tables([batch]))
        times = batch.times_ns.view("M8[ns]")
        start, end = times.min(), times.max() + np.timedelta64(1, "ns")
        known = target.scan(shared, start=start, end=end) if shared else ()
        yield _without(tables, _tables(known)), count_values(tables)


def count_values(tables: Sequence[Rows]) -> int:
    return sum(int(np.ma.count(cells)) for rows in tables for cells in rows.columns.values())


def _whole_instants(batches: Iterator[HistoryBatch]) -> Iterator[HistoryBatch]:
    """Yields batches that keep equal times together. Otherwise a repeat would be taken for a known value."""
    held = HistoryBatch()
    for batch in filter(None, batches):
        if held and held.times_ns.max() < batch.times_ns.min():
            yield held
            held = batch
        else:
            held = HistoryBatch.concat([held, batch]) if held else batch
    if held:
        yield held


def _tables(batches: Iterable[HistoryBatch]) -> Iterator[Rows]:
    for _, arrays in pieces(batches):
        index, things = codes(pl.Series(arrays.pop("thing").tolist(), dtype=pl.String))
        times = arrays.pop("time")
        names = (key[1:-1] if key.strip("[]") in ("thing", "time") else key for key in arrays)
        yield Rows(things, times, dict(zip(names, arrays.values(), strict=True)), index)


def _without(tables: list[Rows], known: Iterator[Rows]) -> list[Rows]:
    first, wanted = [], count_values(tables)
    while wanted > 0 and (rows := next(known, None)):
        first.append(rows)
        wanted -= count_values([rows])
    if not first:
        return tables
    if wanted == 0 and _are_alike(tables, first):  # as when a file is imported again: no sort is needed
        return []
    hashes, times, order = _sorted_identities(tables)
    counts = np.zeros(len(hashes), np.int64)  # how often a value is known, at the first of its repeats
    for rows in chain(first, known):
        their_hashes, their_times, _ = _sorted_identities([rows])
        at = np.searchsorted(hashes[:-1], their_hashes)
        np.add.at(counts, at[(hashes[at] == their_hashes) & (times[at] == their_times)], 1)
    starts = np.maximum.accumulate(np.arange(len(hashes)) * changes(hashes))
    new = np.empty(len(hashes), bool)
    new[order] = np.arange(len(hashes)) - starts >= counts[starts]
    return [rows for rows in _masked(tables, new) if rows.columns]


def _are_alike(ours: list[Rows], theirs: list[Rows]) -> bool:
    """Returns whether each property has the same values in the same order."""
    left, right = _identities_by_name(ours), _identities_by_name(theirs)
    return left.keys() == right.keys() and all(np.array_equal(left[name], right[name]) for name in left)


def _identities_by_name(tables: list[Rows]) -> dict[str, NDArray[np.uint64]]:
    parts = defaultdict(list)
    for rows in tables:
        for name, (hashes, times) in zip(rows.columns, _identities(rows), strict=True):
            parts[name].append((hashes, times.view(np.uint64)))
    return {name: np.concatenate(pairs, axis=1) for name, pairs in parts.items()}


def _masked(tables: list[Rows], new: NDArray[np.bool_]) -> Iterator[Rows]:
    """Returns the tables with only their new values. `new` marks those, in the order of `_identities`."""
    for rows in tables:
        columns = {}
        for name, cells in rows.columns.items():
            filled = np.flatnonzero(~np.ma.getmaskarray(cells))
            empty = np.ones(len(cells), bool)
            empty[filled], new = ~new[: len(filled)], new[len(filled) :]
            if not empty.all():
                columns[name] = np.ma.MaskedArray(np.ma.getdata(cells), empty)
        yield Rows(rows.things, rows.times, columns, rows.thing_index)


def _sorted_identities(tables: list[Rows]) -> tuple[NDArray[np.uint64], NDArray[np.int64], NDArray[np.intp]]:
    hashes, times = map(np.concatenate, zip(*chain.from_iterable(map(_identities, tables)), strict=True))
    order = _order_of(hashes)
    return hashes[order], times[order], order


def _order_of(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Returns a fast `argsort` of hashes: it sorts their high bits and positions as ints, then the ties."""
    low = np.uint64((1 << len(hashes).bit_length()) - 1)
    nearly = (np.sort(hashes & ~low | np.arange(len(hashes), dtype=np.uint64)) & low).astype(np.intp)
    return np.take(nearly, np.argsort(hashes[nearly], kind="stable"))


def _identities(rows: Rows) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.int64]]]:
    """Yields for each column its values' hashes (of thing, time, property and value) and their times."""
    times = np.asarray(rows.times).view(np.int64)
    things = pl.Series(rows.things).hash().to_numpy()[np.asarray(rows.thing_index)]
    updates = pl.Series(things ^ times.view(np.uint64)).hash().to_numpy()
    for name, cells in rows.columns.items():
        filled = ~np.ma.getmaskarray(cells)
        values = pl.Series(_bits(np.ma.getdata(cells)[filled])).hash(hash(name) % 2**64).to_numpy()
        yield updates[filled] + values, times[filled]


def _bits(values: NDArray[Any]) -> NDArray[np.uint64]:
    """Returns 64 bits for each value, the same whether the array is typed or holds objects."""
    kind = values.dtype.kind
    if kind == "f" or (kind in "iu" and values.min() > -EXACT_FLOATS and values.max() < EXACT_FLOATS):
        return np.asarray(np.where(values == values, values + 0.0, np.nan).view(np.uint64))
    cells = [_as_number(each) if type(each) is str else each for each in values.tolist()]
    values = np.fromiter(cells, object, len(cells))
    exact = np.array(list(map(_fits_a_float, cells)), bool)
    bits = np.empty(len(cells), np.uint64)
    bits[exact] = _bits(values[exact].astype(np.float64))
    bits[~exact] = pl.Series(list(map(repr, values[~exact].tolist())), dtype=pl.String).hash().to_numpy()
    return bits


def _as_number(text: str) -> object:
    if not _NUMBER.fullmatch(text):
        return text
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _fits_a_float(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < EXACT_FLOATS)
