"""Entries as CSV or Parquet: a row for each entry, with `thing`, `time`, and a column for each key.

Windows also have `end`, and `partial` if any is. With `wide`, there is a row for each time instead. In CSV,
text that a spreadsheet would run as a formula starts with an apostrophe.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timezone
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from thinghistory.core.aggregates import property_of
from thinghistory.core.entries.batch import HistoryBatch, jsonable
from thinghistory.core.time.instants import to_texts
from thinghistory.formats.output.wide import pieces as wide_pieces
from thinghistory.formats.table import EXACT_FLOATS, greatest_size

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SLOTS_AT_ONCE = 4_000_000
_OWN_COLUMNS = ("thing", "time", "end", "partial")

Arrays = dict[str, NDArray[Any]]
Columns = dict[str, pl.Series]


def csv_pieces(batches: Iterable[HistoryBatch], *, wide: bool = False) -> Iterator[str]:
    """Yields CSV text for any number of batches under one header, in flat memory."""
    with _spooled(batches, partial(_text_columns, text=_inert), wide) as (names, paths):
        yield _csv_header(list(names))
        yield from (frame.write_csv(include_header=False) for frame in _frames(names, paths))


def wide_json_lines(batches: Iterable[HistoryBatch]) -> Iterator[str]:
    """Yields JSON Lines with an object for each time, in flat memory. All have the same keys."""
    with _spooled(batches, partial(_text_columns, text=lambda texts: texts), is_wide=True) as (names, paths):
        yield from (frame.write_ndjson() for frame in _frames(names, paths))


def _frames(names: dict[str, str], paths: list[Path]) -> Iterator[pl.DataFrame]:
    """Yields the spooled frames, each with all the columns."""
    for path in paths:
        present = set((frame := pl.read_ipc(path.read_bytes())).columns)
        cells = (pl.col(own) if own in present else pl.lit(None) for own in names.values())
        yield frame.select(each.alias(name) for name, each in zip(names, cells, strict=True))


def write_parquet(batches: Iterable[HistoryBatch], file: IO[bytes], *, wide: bool = False) -> None:
    """Writes the batches as Parquet.

    A key with both whole numbers and fractions is a column of floats if they fit. Other mixes are text.
    """
    kinds: defaultdict[str, set[pl.DataType]] = defaultdict(set)
    unlike_floats: set[str] = set()

    def convert(batch: HistoryBatch, arrays: Arrays) -> Columns:
        columns = _typed_columns(batch, arrays)
        for name, cells in columns.items():
            if cells.dtype != pl.Null:
                kinds[name].add(cells.dtype)
            if cells.dtype == pl.Boolean or (
                cells.dtype.is_integer() and greatest_size(cells) >= EXACT_FLOATS
            ):
                unlike_floats.add(name)
        return columns

    with _spooled(batches, convert, wide) as (names, paths):
        mixed = [names[name] for name in unlike_floats if len(kinds[name]) > 1]
        texts = pl.selectors.by_name(mixed, require_all=False).cast(pl.String)
        parts = [pl.scan_ipc(path, glob=False).with_columns(texts) for path in paths]
        whole = pl.concat(parts, how="diagonal_relaxed")
        whole.select(pl.col(own).alias(name) for name, own in names.items()).sink_parquet(file)


def pieces(batches: Iterable[HistoryBatch]) -> Iterator[tuple[HistoryBatch, Arrays]]:
    """Yields slices with their `to_numpy()`, which stays small also where things have few keys in common."""
    step = 500
    for batch in batches:
        start = 0
        while start < len(batch):
            piece = batch[start : start + step]
            arrays = piece.to_numpy()
            start, step = start + step, min(4 * step, _SLOTS_AT_ONCE // len(arrays) + 1)
            yield piece, arrays


@contextmanager
def _spooled(
    batches: Iterable[HistoryBatch], convert: Callable[[HistoryBatch, Arrays], Columns], is_wide: bool
) -> Iterator[tuple[dict[str, str], list[Path]]]:
    """Writes the batches to temporary files, since the last may bring a new key.

    Yields the columns' names there, and the paths.
    """
    names: dict[str, str] = {}
    paths: list[Path] = []
    texts: set[str] = set()  # the wide columns that have had no number
    with tempfile.TemporaryDirectory(prefix="thinghistory-") as directory:
        empty = HistoryBatch()
        found = (wide_pieces if is_wide else pieces)(batches)
        for batch, arrays in chain([(empty, empty.to_numpy(wide=is_wide))], found):
            for name, cells in arrays.items() if is_wide else ():
                if cells.dtype != object and name in texts:  # its text so far stays under an unused name
                    names[name] = f"{names[name]} numbers"
                (texts.add if cells.dtype == object else texts.discard)(name)
            frame = {
                names.setdefault(name, str(len(names))): cells
                for name, cells in convert(batch, arrays).items()
            }
            paths.append(Path(directory, str(len(paths))))
            pl.DataFrame(frame).write_ipc(paths[-1], compression="lz4")
        yield {name: names[name] for name in _ordered(list(names))}, paths[1:] or paths


def _ordered(names: list[str]) -> list[str]:
    """Orders the columns: an entry's own, and then each property followed by its aggregates."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if name not in _OWN_COLUMNS:
            groups.setdefault(property_of(name).strip("[]"), []).append(name)
    return [*(name for name in _OWN_COLUMNS if name in names), *chain.from_iterable(groups.values())]


def _columns(
    batch: HistoryBatch,
    arrays: Arrays,
    time: Callable[[NDArray[Any]], pl.Series],
    text: Callable[[pl.Series], pl.Series],
) -> Columns:
    if "thing" not in arrays:  # they are wide
        times = time(arrays.pop("time").view(np.int64))
        return {"time": times} | {key: _series(cells, text) for key, cells in arrays.items()}
    columns = {
        "thing": _series(arrays.pop("thing"), text).cast(pl.String),
        "time": time(arrays.pop("time").view(np.int64)),
    }
    if (batch.ends_ns != batch.times_ns).any():
        columns["end"] = time(batch.ends_ns)
    if batch.partial.any():
        columns["partial"] = pl.Series(batch.partial)
    return columns | {
        f"[{key}]" if key.strip("[]") in ("end", "partial") else key: _series(cells, text)
        for key, cells in arrays.items()
    }


def _text_columns(batch: HistoryBatch, arrays: Arrays, text: Callable[[pl.Series], pl.Series]) -> Columns:
    def written(times: NDArray[Any]) -> pl.Series:
        return pl.Series(to_texts(times, batch.zone).tolist(), dtype=pl.String)

    return _columns(batch, arrays, written, text)


def _typed_columns(batch: HistoryBatch, arrays: Arrays) -> Columns:
    kind = pl.Datetime("ns", "UTC" if isinstance(batch.zone, timezone) else str(batch.zone))
    return _columns(batch, arrays, lambda times: pl.Series(times).cast(kind), lambda texts: texts)


def _series(cells: NDArray[Any], text: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Converts a column for Polars.

    `text` is applied to the cells that are text, and not to a number that stands among them.
    """
    if cells.dtype != object:
        series = pl.Series(np.asarray(cells))
        return series.set(pl.Series(np.ma.getmaskarray(cells)), None) if hasattr(cells, "mask") else series
    values = cells.tolist()
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pl.Series(values, dtype=pl.Null)
    if kinds == {str}:
        return text(pl.Series(values, dtype=pl.String))
    if kinds == {int, float} and all(abs(each) < EXACT_FLOATS for each in values if type(each) is int):
        return pl.Series(values, dtype=pl.Float64, strict=False)
    texts = pl.Series([None if each is None else as_text(each) for each in values], dtype=pl.String)
    return text(texts).zip_with(pl.Series([isinstance(each, str | bytes) for each in values]), texts)


def as_text(value: Any) -> str:
    """Returns text as it is, bytes as base64, and anything else as JSON."""
    if type(value) in (int, float):
        return repr(value)
    plain = jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _inert(texts: pl.Series) -> pl.Series:
    return texts.str.replace(_FORMULA, "'${0}")


def _csv_header(names: list[str]) -> str:
    cells = _inert(pl.Series(names, dtype=pl.String))
    return cells.to_frame().transpose().write_csv(include_header=False)
