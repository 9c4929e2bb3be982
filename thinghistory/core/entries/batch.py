"""Entries as callers get them: a batch holds columns, and builds objects, arrays or JSON on request."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, tzinfo
from itertools import chain, repeat
from math import isfinite
from typing import TYPE_CHECKING, Any, overload

import attrs
import numpy as np
import orjson

from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.arrays import Array, endings, ranks
from thinghistory.core.entries import frames, keys
from thinghistory.core.entries.entries import NO_ENTRIES, Entries
from thinghistory.core.time.instants import to_datetime, to_text, to_texts
from thinghistory.core.windows.timers import INITIAL, PARTIAL, REVISED

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_FLAGS = {"initial": INITIAL, "revised": REVISED, "partial": PARTIAL}
_AT_ONCE = 1024  # entries made into objects: more would only fill the processor's cache


@attrs.define(repr=False, weakref_slot=False)
class HistoryEntry:
    """One thing's values in one window, or in one update."""

    sequence: int
    thing: str
    time_ns: int
    end_ns: int
    values: dict[str, Any]
    _flags: int = 0
    _zone: tzinfo = attrs.field(default=UTC, eq=False)

    @property
    def time(self) -> datetime:
        return to_datetime(self.time_ns, self._zone)

    @property
    def end(self) -> datetime:
        return to_datetime(self.end_ns, self._zone)

    @property
    def initial(self) -> bool:
        return bool(self._flags & INITIAL)

    @property
    def revised(self) -> bool:
        return bool(self._flags & REVISED)

    @property
    def partial(self) -> bool:
        return bool(self._flags & PARTIAL)

    def to_json(self) -> dict[str, Any]:
        """Returns the entry's JSON form, as a dict."""
        times = to_text(self.time_ns, self._zone), to_text(self.end_ns, self._zone)
        return _json_form(self.sequence, self.thing, *times, jsonable(self.values), self._flags)

    def __repr__(self) -> str:
        flags = "".join(f", {name}" for name, flag in _FLAGS.items() if self._flags & flag)
        time = to_text(self.time_ns, self._zone)
        return f"<HistoryEntry {self.sequence}: {self.thing!r}, {time}, {self.values}{flags}>"


def _json_form(
    sequence: int, thing: str, time: str, end: str, values: dict[str, Any], flags: int
) -> dict[str, Any]:
    form = {"sequence": sequence, "thing": thing, "time": time, "end": end, "values": values}
    return form | {name: True for name, flag in _FLAGS.items() if flags & flag} if flags else form


def jsonable(value: Any) -> Any:
    """Returns a value that JSON can hold: a non-finite float becomes None, and bytes become base64."""
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else str(jsonable(key)): jsonable(each) for key, each in value.items()
        }
    if isinstance(value, list):
        return [jsonable(each) for each in value]
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return None if isinstance(value, float) and not isfinite(value) else value


def json_bytes(value: Any, option: int = 0) -> bytes:
    """Does `orjson.dumps` for a result that is kept. It copies, since orjson's own takes 4 KiB or more."""
    return b"%b" % orjson.dumps(value, None, option)


@attrs.frozen(eq=False, repr=False)
class HistoryBatch:
    """A sequence of entries.

    `pending` counts the closed entries still to be read, and `lost` the dropped ones that the call passed
    over. It is no subclass of `Sequence`, since Polars would then take it for a list and not for Arrow data.
    """

    _entries: Entries = NO_ENTRIES
    sequences: Array = attrs.Factory(lambda: np.empty(0, np.int64))
    _catalog: Catalog = attrs.Factory(Catalog)
    zone: tzinfo = UTC
    pending: int = 0
    lost: int = 0

    @classmethod
    def counted(cls, entries: Entries, after: int, catalog: Catalog, zone: tzinfo) -> HistoryBatch:
        """Builds a batch of entries that belong to no consumer, numbered from `after` + 1."""
        return cls(entries, np.arange(after + 1, after + 1 + len(entries)), catalog, zone)

    @classmethod
    def concat(cls, batches: Iterable[HistoryBatch]) -> HistoryBatch:
        """Joins batches that came from one recorder."""
        parts = list(batches) or [cls()]
        last = next((part for part in reversed(parts) if part), parts[-1])
        entries = Entries.concat([part._entries for part in parts])
        sequences = np.concatenate([part.sequences for part in parts])
        return cls(
            entries, sequences, last._catalog, last.zone, parts[-1].pending, sum(p.lost for p in parts)
        )

    def __len__(self) -> int:
        return len(self.sequences)

    @overload
    def __getitem__(self, index: int) -> HistoryEntry: ...
    @overload
    def __getitem__(self, index: slice | Array) -> HistoryBatch: ...
    def __getitem__(self, index: int | slice | Array) -> HistoryEntry | HistoryBatch:
        if isinstance(index, slice):
            rows = range(len(self))[index]
            index = slice(rows.start, rows.stop) if rows and rows.step == 1 else np.array(rows, np.int64)
        elif not isinstance(index, np.ndarray):
            row = range(len(self))[index]
            return next(iter(self[row : row + 1]))
        return attrs.evolve(self, entries=self._entries[index], sequences=self.sequences[index])

    def __iter__(self) -> Iterator[HistoryEntry]:
        return chain.from_iterable(map(HistoryBatch._objects, self._parts()))

    def index(self, entry: HistoryEntry) -> int:
        return list(self).index(entry)

    def count(self, entry: HistoryEntry) -> int:
        return sum(each == entry for each in self)

    def _objects(self) -> Iterator[HistoryEntry]:
        rows, values = self._entries.rows, keys.dicts(self._entries, self._catalog)
        columns = (each.tolist() for each in (self.sequences, self.things, rows.start, rows.end))
        return map(HistoryEntry, *columns, values, rows.flags.tolist(), repeat(self.zone))

    def _parts(self) -> Iterator[HistoryBatch]:
        return (self[at : at + _AT_ONCE] for at in range(0, len(self), _AT_ONCE))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, HistoryBatch | list | tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"<HistoryBatch of {len(self)} entries, pending={self.pending}, lost={self.lost}>"

    @property
    def things(self) -> Array:
        ids, inverse = ranks(self._entries.rows.thing)
        names: Array = np.array([self._catalog.thing_names[thing] for thing in ids.tolist()], object)
        return np.asarray(names[inverse])

    @property
    def times_ns(self) -> Array:
        return self._entries.rows.start.copy()

    @property
    def ends_ns(self) -> Array:
        return self._entries.rows.end.copy()

    @property
    def initial(self) -> Array:
        return np.asarray(self._entries.rows.flags & INITIAL != 0)

    @property
    def revised(self) -> Array:
        return np.asarray(self._entries.rows.flags & REVISED != 0)

    @property
    def partial(self) -> Array:
        return np.asarray(self._entries.rows.flags & PARTIAL != 0)

    def to_numpy(self, *, wide: bool = False) -> dict[str, Array]:
        """Returns `thing`, `time` (UTC) and an array for each key, masked where an entry lacks the key.

        Text and mixed types are objects. A property named `thing` or `time` is in brackets. With `wide`,
        there is a row for each time and an array for each thing and key, from each window's newest entry.
        """
        if wide:
            return self._wide()
        return self._with_keys({"thing": self.things, "time": self.times_ns.view("datetime64[ns]")})

    def _with_keys(self, own: frames.Columns) -> frames.Columns:
        found = keys.arrays(self._entries, self._catalog)
        return own | {f"[{key}]" if key.strip("[]") in own else key: column for key, column in found}

    def _wide(self) -> frames.Columns:
        # By name, since a deleted thing's may be used again.
        names, things = np.unique(self.things, return_inverse=True)
        times, windows = self.times_ns, self.ends_ns > self.times_ns
        index = np.lexsort((windows, things, times))
        rows = np.sort(index[endings(times[index], things[index], windows[index]) | ~windows[index]])
        newest = self[rows]
        keyed = dict(keys.arrays(newest._entries, self._catalog))
        columns = frames.widened(times[rows], things[rows], names.tolist(), keyed)
        if newest.partial.any():
            columns["partial"] = np.isin(columns["time"].view(np.int64), times[rows][newest.partial])
        return columns

    def _frame_columns(self, wide: bool) -> frames.Columns:
        """Returns `to_numpy`, and for windows also `end`, `revised` and `partial`."""
        if wide or (self.ends_ns == self.times_ns).all():
            return self.to_numpy(wide=wide)
        times = {"time": self.times_ns.view("datetime64[ns]"), "end": self.ends_ns.view("datetime64[ns]")}
        return self._with_keys(
            {"thing": self.things, **times, "revised": self.revised, "partial": self.partial}
        )

    def to_pandas(self, *, wide: bool = False) -> pandas.DataFrame:
        """Returns a pandas frame. Ints and bools with gaps stay exact, in nullable types."""
        return frames.to_pandas(self._frame_columns(wide), self.zone)

    def to_arrow(self, *, wide: bool = False) -> pyarrow.Table:
        """Returns an Arrow table. A key that fits no single type is JSON text."""
        return frames.to_arrow(self._frame_columns(wide), self.zone, jsonable)

    def to_polars(self, *, wide: bool = False) -> polars.DataFrame:
        """Returns a Polars frame. A key that fits no single type is JSON text."""
        return frames.to_polars(self._frame_columns(wide), self.zone, jsonable)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets DuckDB, Polars and others take a batch as it is. It needs no pyarrow."""
        return self.to_polars().__arrow_c_stream__(requested_schema)

    def iter_values(self) -> Iterator[dict[str, Any]]:
        """Yields each entry's `values`, without building the entries."""
        return chain.from_iterable(keys.dicts(part._entries, self._catalog) for part in self._parts())

    def values_json(self) -> list[str]:
        """Returns each entry's `values` as JSON text."""
        dicts = (keys.dicts(part._entries, self._catalog, jsonable) for part in self._parts())
        return list(map(bytes.decode, map(orjson.dumps, chain.from_iterable(dicts))))

    def json_entries(self, **extra: Any) -> list[bytes]:
        """Returns each entry's JSON form in UTF-8, with any `extra` fields."""
        texts: list[bytes] = []
        for part in self._parts():
            rows = part._entries.rows
            times = to_texts(np.concatenate([rows.start, rows.end]), self.zone).reshape(2, -1).tolist()
            values = keys.dicts(part._entries, self._catalog, jsonable)
            forms = map(
                _json_form,
                part.sequences.tolist(),
                part.things.tolist(),
                *times,
                values,
                rows.flags.tolist(),
                strict=True,
            )
            texts += map(json_bytes, (form | extra for form in forms) if extra else forms)
        return texts

    def to_json_lines(self) -> str:
        return b"\n".join([*self.json_entries(), b""]).decode()
