"""Encodes values for columns: as a kind, 64 bits, and msgpack bytes for what does not fit in those."""

import struct
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

from thinghistory.core.columnar.arrays import Array
from thinghistory.core.errors import InvalidTypeError, InvalidValueError

FLOAT, INT, UINT, BOOL, NONE, PACKED, ABSENT = range(7)
MAX_BYTES = 1 << 20
MAX_DEPTH = 64

_double_bytes = struct.Struct("<d").pack


def encode(value: Any, name: str) -> tuple[int, int, bytes | None]:
    """Returns a value's kind, signed bits and packed form. `name` is its property, for errors."""
    if type(value) is not float:
        if isinstance(value, str | bytes | list | dict):
            return PACKED, len(packed := pack(value, name)), packed
        value = _plain(value, name, 0, [1])
    if type(value) is float:
        return FLOAT, int.from_bytes(_double_bytes(value), "little", signed=True), None
    if value is None:
        return NONE, 0, None
    if type(value) is bool:
        return BOOL, int(value), None
    return (INT, value, None) if value < 1 << 63 else (UINT, value - (1 << 64), None)


def pack(value: Any, name: str) -> bytes:
    try:
        packed: bytes = msgpack.packb(_plain(value, name, MAX_DEPTH, [MAX_BYTES]))
    except UnicodeEncodeError as error:
        raise InvalidValueError(f"the value of {name!r} is not valid Unicode: {error.reason}") from None
    if len(packed) > MAX_BYTES + 5:  # msgpack's own header does not count
        raise _too_large(name)
    return packed


@lru_cache(maxsize=4096)
def pack_text(text: str) -> bytes:
    """Packs a short text, with a cache: most are a few states that come again and again."""
    return bytes(msgpack.packb(text))


def _plain(value: Any, name: str, depth: int, budget: list[int]) -> Any:
    """Converts a value to built-in types. `budget` counts the bytes left, to stop early on a huge one."""
    budget[0] -= 1
    if budget[0] < 0:
        raise _too_large(name)
    if value is None or isinstance(value, bool | np.bool_):
        return None if value is None else bool(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        if not -(1 << 63) <= int(value) < 1 << 64:
            raise InvalidValueError(f"the value of {name!r} is an int that does not fit in 64 bits")
        return int(value)
    if isinstance(value, str | bytes):
        budget[0] -= len(value) - 1
        if budget[0] < 0:
            raise _too_large(name)
        return value
    if not isinstance(value, list | dict):
        raise InvalidTypeError(
            f"the value of {name!r} must be a float, int, bool, str, bytes, None, "
            f"or a list or dict of those, not {type(value).__name__}"
        )
    if not depth:
        raise InvalidValueError(f"the value of {name!r} is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, list):
        return [_plain(each, name, depth - 1, budget) for each in value]
    return {
        _plain(key, name, 0, budget): _plain(each, name, depth - 1, budget) for key, each in value.items()
    }


def _too_large(name: str) -> InvalidValueError:
    return InvalidValueError(f"the value of {name!r} is larger than 1 MiB")


def typed(kind: int, bits: Array) -> Array:
    """Returns the bits of one numeric kind in that kind's dtype."""
    return bits != 0 if kind == BOOL else bits.view((np.float64, np.int64, np.uint64)[kind])


def numbers(kinds: Array, bits: Array) -> Array:
    """Returns the values as floats, with NaN for each that is not a finite number."""
    floats = bits.view(np.float64).copy()
    floats[np.isinf(floats)] = np.nan
    if kinds.any():  # not all are floats
        floats[kinds > BOOL] = np.nan
        np.copyto(floats, bits, where=(kinds == INT) | (kinds == BOOL))
        np.copyto(floats, bits.view(np.uint64), where=kinds == UINT)
    return floats
