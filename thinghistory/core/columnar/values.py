"""Values as columns hold them: a kind, 64 bits, and msgpack bytes for what does not fit in those."""

import struct
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

from thinghistory.core.columnar.table import Array, Table
from thinghistory.core.errors import InvalidTypeError, InvalidValueError

FLOAT, INT, UINT, BOOL, NONE, PACKED, ABSENT = range(7)
MAX_BYTES = 1 << 20
MAX_DEPTH = 64

_double_bytes = struct.Struct("<d").pack


def encode(value: Any, name: str) -> tuple[int, int, bytes | None]:
    """The kind, the bits (signed) and the packed form of the value of the property `name`."""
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
    """For short texts, which are mostly a few states that come again and again."""
    return bytes(msgpack.packb(text))


def _plain(value: Any, name: str, depth: int, budget: list[int]) -> Any:
    """The value in built-in types alone. `budget` ends the walk of an oversized one early."""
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
    """The bits of one numeric kind, in that kind's dtype."""
    return bits != 0 if kind == BOOL else bits.view((np.float64, np.int64, np.uint64)[kind])


def decode(cells: Table) -> Array:
    """The Python values of the columns `kind`, `bits` and `packed`, as an object array."""
    present = np.flatnonzero(np.bincount(cells.kind)).tolist()
    if len(present) == 1 and present[0] <= BOOL:
        return typed(present[0], cells.bits).astype(object)
    values = np.empty(len(cells), object)
    for kind in present:
        where = np.flatnonzero(cells.kind == kind)
        if kind == PACKED:
            unpacked = (msgpack.unpackb(each, strict_map_key=False) for each in cells.packed[where])
            values[where] = np.fromiter(unpacked, object, len(where))
        elif kind <= BOOL:
            values[where] = typed(kind, cells.bits[where])
    return values


def numbers(kinds: Array, bits: Array) -> Array:
    """The values as floats, with NaN for each that is not a finite number."""
    floats = np.where(kinds == FLOAT, bits.view(np.float64), np.nan)
    floats[np.isinf(floats)] = np.nan
    np.copyto(floats, bits, where=(kinds == INT) | (kinds == BOOL))
    np.copyto(floats, bits.view(np.uint64), where=kinds == UINT)
    return floats


def no_samples(count: int = 0) -> Table:
    """A table of samples in which every row is absent."""
    return Table(
        **{name: np.zeros(count, np.int64) for name in ("series", "order", "bits")},
        time=np.full(count, np.iinfo(np.int64).min),
        kind=np.full(count, ABSENT, np.uint8),
        packed=np.empty(count, object),
    )
