"""Cuts a read into wide pieces: a row for each time, and a column for each thing and key."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thinghistory.core.columnar.arrays import arrange, changes, edges_of
from thinghistory.core.entries.batch import HistoryBatch, json_bytes, jsonable
from thinghistory.core.time.instants import to_texts

_SLOTS_AT_ONCE = 2_000_000
FIRST_ROWS = 1000


def pieces(
    batches: Iterable[HistoryBatch], numeric: Iterable[str] = ()
) -> Iterator[tuple[HistoryBatch, dict[str, NDArray[Any]]]]:
    """Yields slices that keep equal times together, with their wide arrays. Those stay small for many things.

    A column's text is left out once it has had a number, or if it is known to be `numeric`.
    """
    step, numeric = FIRST_ROWS, set(numeric)
    for batch in batches:
        batch = batch[arrange(batch.times_ns)]
        firsts, start = edges_of(changes(batch.times_ns)), 0
        while start < len(firsts) - 1:
            piece = batch[int(firsts[start]) : int(firsts[min(start + step, len(firsts) - 1)])]
            arrays = piece.to_numpy(wide=True)
            numeric.update(name for name, cells in arrays.items() if cells.dtype != object)
            start, step = start + step, min(4 * step, _SLOTS_AT_ONCE // len(arrays) + 1)
            yield piece, {name: c for name, c in arrays.items() if c.dtype != object or name not in numeric}


def json_rows(batch: HistoryBatch) -> Iterator[bytes]:
    """Yields each row as a JSON object. Where a column has no value it is null, or absent far from any."""
    numeric = {name for _, arrays in pieces([batch]) for name, c in arrays.items() if c.dtype != object}
    for piece, arrays in pieces([batch], numeric):
        times = to_texts(arrays.pop("time").view(np.int64), piece.zone).tolist()
        columns = (jsonable(c.tolist()) if c.dtype == object else c.tolist() for c in arrays.values())
        names = ["time", *arrays]
        yield from (
            json_bytes(dict(zip(names, row, strict=True))) for row in zip(times, *columns, strict=True)
        )
