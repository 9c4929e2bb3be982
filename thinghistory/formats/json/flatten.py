"""Flattens nested JSON into named values, for files and MQTT payloads alike."""

from typing import Any

from thinghistory.core.checks import MAX_NAME_BYTES
from thinghistory.core.columnar.values import MAX_DEPTH
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import brief

type Nested = dict[str, Any] | list[Any]

CONTAINERS = frozenset({dict, list})


def flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the values under their paths, such as `a/b/0`. Two different ones at a path are refused."""
    if CONTAINERS.isdisjoint(map(type, fields.values())):
        return fields
    flat: dict[str, Any] = {}
    _add(flat, fields, "", MAX_DEPTH)
    return flat


def _add(flat: dict[str, Any], nested: Nested, prefix: str, levels: int) -> None:
    if levels < 0:
        raise InvalidValueError(f"a value is nested too deeply: past the limit of {MAX_DEPTH} levels")
    if len(prefix) > MAX_NAME_BYTES:
        raise InvalidValueError(f"the name of a nested value is too long: {brief(prefix)}")
    for key, value in nested.items() if isinstance(nested, dict) else enumerate(nested):
        name = f"{prefix}{key}"
        if type(value) in CONTAINERS:
            _add(flat, value, f"{name}/", levels - 1)
        elif (first := flat.setdefault(name, value)) is not value and repr(first) != repr(value):
            raise InvalidValueError(f"two fields that differ would both be named {brief(name)}; rename one")
