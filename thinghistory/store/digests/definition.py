"""Reads a digest's definition, and refuses a wrong one with the path to the fault."""

import re
from collections.abc import Iterable
from typing import Any

import attrs
from sqlalchemy.dialects.postgresql.base import RESERVED_WORDS

from thinghistory.core import checks
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.store import documents, filters
from thinghistory.store.databases.database import Database
from thinghistory.store.records import LABELS
from thinghistory.store.schema import events, short_enough

MOST_COLUMNS = 200
MOST_IN_INDEX = 32

# The words that either database will not take as a bare name.
RESERVED = (set(RESERVED_WORDS) - {"new", "of", "off", "old"}) | {
    *("add", "alter", "autoincrement", "between", "commit", "delete", "drop", "escape", "exists", "index"),
    *("insert", "nothing", "set", "transaction", "update", "values", "collation", "concurrently", "lateral"),
    *("cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"),  # the columns that PostgreSQL gives every table
}

SCHEDULE = ("description", "frequency", "enabled", "started", "finished")

_SCALARS = ("varchar", "text", "int", "float", "datetime", "boolean")
_NUMBERS = ("float", "int")

# The types that each operation can fill.
_OPERATIONS = {
    "label": _SCALARS,
    "firstvalue": (*_SCALARS, "point"),
    "lastvalue": (*_SCALARS, "point"),
    "firsttimestamp": ("datetime",),
    "lasttimestamp": ("datetime",),
    "countevents": ("int",),
    "issealed": ("boolean",),
    "minvalue": _NUMBERS,
    "maxvalue": _NUMBERS,
    "sumvalue": _NUMBERS,
    "avgvalue": ("float",),
    "all": ("table",),
    "distinct": ("table",),
}
_CHILD_OPERATIONS: dict[str, dict[str, Any]] = {
    "all": {"value": _SCALARS, "timestamp": ("datetime",)},
    "distinct": {"value": _SCALARS},
}
_TYPES = (*_SCALARS, "point", "table")
_DIRECTIVES = {"empty_string_as_null": "datetime", "string_value": "varchar"}
_COLUMN_FIELDS = ("name", "type", "size", "operation", "key", "eventFilter", "index", "directive", "columns")


@attrs.frozen
class Column:
    name: str
    type: str
    operation: str
    key: str = ""
    size: int | None = None
    event_filter: filters.Filter | None = None
    index: str | None = None
    directive: str | None = None
    columns: tuple[Column, ...] = ()


@attrs.frozen
class Definition:
    name: str
    filter: filters.Filter | None
    event_filter: filters.Filter | None
    columns: tuple[Column, ...]


def parse(database: Database, definition: object) -> Definition:
    known = ("name", "filter", "eventFilter", "columns", *SCHEDULE)
    parts = checks.fields(definition, "the digest", known, ("name", "columns"))
    name = _name(parts["name"], "name")
    check_schedule(parts)
    if parts.get("filter") is not None:
        filters.history_condition(database, parts["filter"], top_only=True)
    event_filter = _event_filter(database, parts, "eventFilter")
    columns = _columns(database, parts["columns"], "columns", _OPERATIONS)
    return Definition(name, parts.get("filter"), event_filter, columns)


def check_schedule(parts: dict[str, Any]) -> None:
    """Checks those of the `SCHEDULE` fields that `parts` has."""
    given = {name: value for name, value in parts.items() if value is not None}
    if given.get("description", "") != "":
        checks.text(given["description"], "description")
    checks.flag(given.get("enabled", True), "enabled")
    for name in ("frequency", "started", "finished"):
        checks.integer(given.get(name, 0), name, 0)


def _name(value: object, path: str, *, reserved: Iterable[str] = RESERVED) -> str:
    name = checks.text(value, path)
    if not re.fullmatch("[A-Za-z0-9_]+", name):
        raise InvalidValueError(f"{path} may hold only letters, digits and underscores, not {brief(name)}")
    if name.lower() in reserved:
        raise InvalidValueError(f"{path} cannot be {name!r}, which is a reserved word")
    return short_enough(name, path)


def _event_filter(database: Database, parts: dict[str, Any], path: str) -> filters.Filter | None:
    if parts.get("eventFilter") is not None:
        filters.event_condition(database, parts["eventFilter"], events.c.body, path)
    return parts.get("eventFilter")


def _columns(database: Database, value: object, path: str, operations: dict[str, Any]) -> tuple[Column, ...]:
    if not isinstance(value, list | tuple):
        raise InvalidTypeError(f"{path} must be a list of columns, not {brief(value)}")
    if not 1 <= len(value) <= MOST_COLUMNS:
        raise InvalidValueError(f"{path} must have from 1 to {MOST_COLUMNS} columns, not {len(value)}")
    columns = tuple(_column(database, each, f"{path}[{i}]", operations) for i, each in enumerate(value))
    taken = {"publicid": "PublicID"}
    for i, column in enumerate(columns):
        for name in view_names(column):
            if name.lower() in taken:
                raise InvalidValueError(
                    f"{path}[{i}].name: {name!r} collides with the column {taken[name.lower()]!r}"
                )
            taken[name.lower()] = short_enough(name, f"{path}[{i}].name")
        if column.index and sum(each.index == column.index for each in columns) > MOST_IN_INDEX:
            raise InvalidValueError(f"{path}[{i}].index has more than {MOST_IN_INDEX} columns")
    return columns


def view_names(column: Column) -> list[str]:
    return [column.name + suffix for suffix in (("", "_lon", "_lat") if column.type == "point" else ("",))]


def _column(database: Database, value: object, path: str, operations: dict[str, Any]) -> Column:
    parts = checks.fields(value, path, _COLUMN_FIELDS, ("name", "type", "operation"))
    name = _name(parts["name"], f"{path}.name")
    operation = checks.one_of(parts["operation"], f"{path}.operation", operations)
    kind = checks.one_of(parts["type"], f"{path}.type", _TYPES)
    checks.one_of(kind, f"{path}.type, for the operation {operation},", operations[operation])
    directive = _directive(parts, path)  # first, since the size depends on it
    return Column(
        name=name,
        type=kind,
        operation=operation,
        key=_key(parts, path),
        size=_size(parts, path),
        event_filter=_event_filter(database, parts, f"{path}.eventFilter"),
        index=_index(parts, path),
        directive=directive,
        columns=_children(database, parts, path),
    )


def _key(parts: dict[str, Any], path: str) -> str:
    operation, key = parts["operation"], parts.get("key")
    if operation != "label" and not operation.endswith("value"):
        if key is not None:
            raise InvalidValueError(
                f"{path}.key means nothing to {operation}: to choose events, use"
                f' "eventFilter": {{"key": {documents.to_json(str(key))}}}'
            )
        return ""
    if key is None:
        raise InvalidValueError(f"{path} needs 'key' for the operation {operation}")
    if operation == "label":
        return checks.one_of(key, f"{path}.key", LABELS)
    return documents.storable(checks.text(key, f"{path}.key"))


def _directive(parts: dict[str, Any], path: str) -> str | None:
    if parts.get("directive") is None:
        return None
    directive = checks.one_of(parts["directive"], f"{path}.directive", _DIRECTIVES)
    if parts["type"] != _DIRECTIVES[directive] or parts["operation"].endswith("timestamp"):
        raise InvalidValueError(
            f"{path}.directive: {directive} is for a label or a value of type {_DIRECTIVES[directive]}"
        )
    return directive


def _size(parts: dict[str, Any], path: str) -> int | None:
    sized = parts["type"] == "varchar" and parts.get("directive") is None
    if parts.get("size") is None:
        if sized:
            raise InvalidValueError(f"{path} needs 'size' for a varchar; the type text needs none")
        return None
    if not sized:
        raise InvalidValueError(f"{path}.size is only for a varchar without the string_value directive")
    return checks.integer(parts["size"], f"{path}.size", 1, 10_485_760)


def _index(parts: dict[str, Any], path: str) -> str | None:
    if parts.get("index") is None:
        return None
    if parts["type"] == "table":
        raise InvalidValueError(f"{path}.index cannot be used on a table: put it on one of its columns")
    return _name(parts["index"], f"{path}.index", reserved=["hid"])


def _children(database: Database, parts: dict[str, Any], path: str) -> tuple[Column, ...]:
    if parts["type"] != "table":
        if parts.get("columns") is not None:
            raise InvalidValueError(f"{path}.columns is only for the type table")
        return ()
    children = _columns(
        database, parts.get("columns"), f"{path}.columns", _CHILD_OPERATIONS[parts["operation"]]
    )
    if parts["operation"] == "distinct" and len(children) > 1:
        raise InvalidValueError(f"{path}.columns: distinct takes exactly one column")
    return children
