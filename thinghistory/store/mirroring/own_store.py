"""Hands entries to a caller's own store: as they are, or as instances of its `record_type`."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from thinghistory.core import checks
from thinghistory.core.errors import InvalidTypeError

OFFERED = ("thing", "time", "sequence", "time_ns", "end", "revised", "partial", "initial")


class OwnStore:
    """Wraps an object that has `add(records)`, and perhaps `record_type`."""

    def __init__(self, store: Any) -> None:
        if not callable(getattr(store, "add", None)) or inspect.iscoroutinefunction(store.add):
            raise InvalidTypeError(
                f"store must have a plain method add(records), and {type(store).__name__} has none;"
                " for a SQL store, use maintain_history_store and history_store_parameters"
            )
        self._store = store
        self._type = getattr(store, "record_type", None)
        if self._type is None:
            return
        if not (
            isinstance(self._type, type) and (attrs.has(self._type) or dataclasses.is_dataclass(self._type))
        ):
            raise InvalidTypeError(
                f"record_type must be an attrs class or a dataclass, not {self._type!r:.60}"
            )
        fields = inspect.signature(self._type).parameters
        self._by_spelling = {_spelling(name): name for name in fields}
        self._fields = fields.keys()
        self._offered = [name for name in OFFERED if name in fields]
        # An entry may lack any key, and a record that cannot be made would hold up all that follow.
        self._blank = {name: None for name, field in fields.items() if field.default is field.empty}
        self._field_of: dict[str, str | None] = {}

    def send(self, entries: Iterable[Any]) -> None:
        records = list(entries if self._type is None else map(self._record, entries))
        checks.finished(self._store.add(records), "the store's add")

    def _record(self, entry: Any) -> Any:
        assert self._type is not None
        offered = {name: getattr(entry, name) for name in self._offered}
        given = self._matching(entry.values)
        # The entry's thing, time and sequence name the record. A property called `end` wins over the entry's.
        naming = {name: offered[name] for name in OFFERED[:3] if name in offered}
        return self._type(**(self._blank | offered | given | naming))

    def _matching(self, values: Mapping[str, Any]) -> dict[str, Any]:
        given = {}
        for key, value in values.items():
            if key not in self._field_of:
                self._field_of[key] = key if key in self._fields else self._by_spelling.get(_spelling(key))
            name = self._field_of[key]
            if name is not None and (name == key or name not in values):
                given[name] = value
        return given


def _spelling(name: str) -> str:
    """Returns a name without case or punctuation, so that `temp.TimeAvg` matches `temp_time_avg`."""
    return re.sub(r"[\W_]", "", name).lower()
