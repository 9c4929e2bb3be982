"""A thing, as its plug-in sees it. `set` and `update` pack one record and append it to the journal.

Their first lines are the hot path, written for speed; all that is unusual goes to `_record`.
"""

import struct
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thinghistory.core import checks
from thinghistory.core.catalog import Draft
from thinghistory.core.columnar import values
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.ingest import records
from thinghistory.core.ingest.frames import rows_of
from thinghistory.core.ingest.packers import Checked, Packer, checked_packer, never, packer
from thinghistory.core.ingest.rows import Rows
from thinghistory.core.time.instants import Instant, checked_ns, instant_ns
from thinghistory.recording import extending
from thinghistory.recording.engines.engine import Engine
from thinghistory.recording.engines.writable import writable

Shape = tuple[tuple[str, ...], tuple[int, ...]]  # names and kinds

_MOST_SHAPES = 32  # of updates with several values; further ones are recorded value by value
_MOST_VALUES = 4096

_pack_in_seconds = struct.Struct("<8sdd").pack


class Thing:
    __slots__ = "_engine _floats _journal _layouts _lock _packers _shapes _usual name".split()  # noqa: SIM905

    def __init__(self, engine: Engine, lock: threading.RLock, name: str) -> None:
        """`lock` keeps a new packer from outliving the deletion of its thing."""
        self.name = name
        self._engine, self._journal, self._lock = engine, engine.journal, lock
        self._forget()

    def _forget(self) -> None:
        self._floats: dict[str, bytes] = {}  # the header for a float, timed in seconds
        self._packers: dict[tuple[object, ...], Packer] = {}  # by the time's type, the names and the types
        self._layouts: dict[Shape, int] = {}
        self._shapes = 0
        self._usual: tuple[Checked, object] = never, None  # for the shape of update that was new last

    def __repr__(self) -> str:
        return f"<Thing {self.name!r}>"

    def set(self, name: str, value: Any, at: Instant | None = None, at_ns: int | None = None) -> None:
        """Records one value: at the time given, or now."""
        journal = self._journal
        try:
            if type(value) is float and type(at) is float and at_ns is None and -9e9 < at < 9e9:
                journal.write(_pack_in_seconds(self._floats[name], at, value))
            else:
                in_seconds = type(at) is float and at_ns is None and -9e9 < at < 9e9
                time: Any = at if in_seconds else self._time(at, at_ns)
                pack, header = self._packers[type(time), name, type(value)]
                journal.write(pack(header, time, value))
        except KeyError, TypeError, ValueError, struct.error:
            pass
        else:
            if journal.asleep:
                journal.wake()
            return
        self._record((name,), (value,), at, at_ns)

    def update(self, values: Mapping[str, Any], at: Instant | None = None, at_ns: int | None = None) -> None:
        """Records several values with one time, all or none."""
        journal = self._journal
        try:
            time = at if type(at) is float and at_ns is None and -9e9 < at < 9e9 else self._time(at, at_ns)
            checked, header = self._usual
            journal.write(checked(header, time, values) or self._pack(values, time))
        except AttributeError, KeyError, TypeError, ValueError, struct.error:
            pass
        else:
            if journal.asleep:
                journal.wake()
            return
        if not isinstance(values, Mapping):
            raise InvalidTypeError(
                f"values must be a mapping of names to values, not {type(values).__name__}"
            )
        self._record(tuple(values), tuple(values.values()), at, at_ns)

    def _pack(self, values: Mapping[str, Any], time: float) -> bytes:
        items = values.values()
        pack, header = self._packers[type(time), *values, *map(type, items)]
        return pack(header, time, *items)

    def extend(self, times: ArrayLike | Any, columns: Any = None) -> None:
        """Records one update for each row of a mapping of arrays, or of a data frame, all or none.

        A frame that has a column or an index of times may be the only argument.
        """
        rows = rows_of(times, self.name) if columns is None else Rows(self.name, times, columns)
        extending.extend(self._engine, [rows])

    def description(self, name: str) -> dict[str, Any]:
        """Returns those of a property's `unit`, `kind` and `valid` that `Recorder.describe` has set."""
        name = checks.name(name, "a property's name")
        with self._engine.read() as state:
            return state.descriptions.of(self.name, name)

    @property
    def descriptions(self) -> dict[str, dict[str, Any]]:
        """The description of each of its properties that has one."""
        with self._engine.read() as state:
            thing = state.catalog.thing_ids.get(self.name)
            names = () if thing is None else state.catalog.properties[thing]
            return {name: found for name in names if (found := state.descriptions.of(self.name, name))}

    def get(self, name: str, default: Any = None) -> Any:
        """Returns the property's current value."""
        return self._current(checks.name(name, "a property's name")).get(name, default)

    @property
    def values(self) -> dict[str, Any]:
        """The current value of each property."""
        return self._current(None)

    def _current(self, name: str | None) -> dict[str, Any]:
        with self._engine.read() as state:
            thing = state.catalog.thing_ids.get(self.name)
            known = {} if thing is None else state.catalog.properties[thing]
            series = known.values() if name is None else [known[name]] if name in known else []
            samples = state.current.of(np.fromiter(series, np.int64))
            names = [state.catalog.property_names[each] for each in state.catalog.series.name[samples.series]]
        return dict(zip(names, samples.decoded().tolist(), strict=True))

    def _time(self, at: Instant | None, at_ns: int | None) -> int:
        if at_ns is None:
            return self._engine.clock.time_ns() if at is None else instant_ns(at)
        if at is not None:
            raise InvalidValueError("give at or at_ns, not both")
        return checked_ns(at_ns)

    def _record(
        self, names: tuple[str, ...], items: tuple[Any, ...], at: Instant | None, at_ns: int | None
    ) -> None:
        time = self._time(at, at_ns)
        if not names:
            return self._engine.check_writable()
        kinds, bits, packed = zip(*map(values.encode, items, names, strict=True), strict=True)
        if (layout := self._layout((names, kinds), sum(map(len, filter(None, packed))))) is not None:
            record = records.encode(layout, time, bits, b"".join(filter(None, packed)))
            time_type = float if type(at) is float else int
            self._remember(layout, (names, kinds), tuple(map(type, items)), time_type)
        else:
            singles = self._define([((name,), (kind,)) for name, kind in zip(names, kinds, strict=True)])
            record = records.encode_apart(singles, time, bits, packed)
        try:
            self._journal.write(record)
        except ValueError:
            pass
        else:
            return self._journal.wake() if self._journal.asleep else None
        return writable(self._engine).append(record)

    def _layout(self, shape: Shape, packed_bytes: int) -> int | None:
        """Returns the layout of that shape, or None if the update must be recorded value by value."""
        names, _ = shape
        for name in names:
            checks.name(name, "a property's name")
        if len(names) > 1 and (packed_bytes > values.MAX_BYTES or len(names) > _MOST_VALUES):
            return None
        if (layout := self._layouts.get(shape)) is None and (len(names) == 1 or self._shapes < _MOST_SHAPES):
            [layout] = self._define([shape])
            self._shapes += len(names) > 1
        return layout

    def _remember(self, layout: int, shape: Shape, types: tuple[type, ...], time_type: type) -> None:
        """Caches a packer, so that the next update of this shape takes the hot path."""
        names, kinds = shape
        if values.UINT in kinds or (time_type, *names, *types) in self._packers:
            return
        with self._lock:
            if self._layouts.get(shape) != layout:  # the thing has been deleted meanwhile
                return
            if found := packer(layout, time_type, types):
                self._packers[time_type, *names, *types] = found
                if len(names) > 1:
                    self._usual = checked_packer(time_type, names, types), found[1]
                elif (time_type, *types) == (float, float):
                    self._floats[names[0]] = found[1]

    def _define(self, shapes: list[Shape]) -> list[int]:
        """Returns the layouts of those shapes, and defines any that are new."""
        with writable(self._engine).write(step=False) as (state, commit):
            if not self._layouts:
                self._layouts = state.catalog.layouts_of(self.name)
                self._shapes = sum(len(names) > 1 for names, _ in self._layouts)
            draft = Draft(state.catalog)
            missing = [shape for shape in shapes if shape not in self._layouts]
            if missing:
                thing = draft.thing(self.name)
                new = {
                    (names, kinds): draft.layout(thing, [*map(str.__str__, names)], kinds)
                    for names, kinds in missing
                }
                commit(draft.new)
                self._layouts |= new
            return [self._layouts[shape] for shape in shapes]
