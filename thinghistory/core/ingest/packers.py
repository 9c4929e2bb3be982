"""Functions that turn an update of known names and types straight into a raw record."""

import struct
from collections.abc import Callable
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from thinghistory.core.columnar import values
from thinghistory.core.ingest import records

Packer = tuple[Callable[..., bytes], Any]  # called as `pack(header, time, *values)`
Checked = Callable[[Any, float, Any], bytes | None]  # called as `checked(header, time, dict)`

_MOST_UNROLLED = 128
_CODES: dict[type, str] = dict.fromkeys((float, np.float64, np.float32), "d")
_CODES |= dict.fromkeys((int, np.int64, np.int32, np.int16, np.uint16, np.uint8), "q")
_CODES |= dict.fromkeys((bool, np.bool_, type(None)), "?7x")
_PACKED = (str, bytes, list, dict)
_USUAL = {*_CODES, *_PACKED}


def packer(layout: int, time_type: type, types: tuple[type, ...]) -> Packer | None:
    """Returns the packer for a time in nanoseconds (int) or seconds (float), or None for unusual types.

    The packer raises for a value that it cannot take, such as an int of 64 unsigned bits.
    """
    if not _USUAL.issuperset(types):
        return None
    header = records.header(layout, 2 + len(types), records.IN_SECONDS if time_type is float else 0)
    pack = _pack(_CODES[time_type], types)
    return (pack, header) if _CODES.keys() >= set(types) else (pack, int.from_bytes(header, "little"))


def checked_packer(time_type: type, names: tuple[str, ...], types: tuple[type, ...]) -> Checked:
    """Returns a function that packs a dict of exactly those names and types, or else returns None."""
    return never if len(names) > _MOST_UNROLLED else _checked_packer(time_type, names, types)


@lru_cache(maxsize=256)
def _checked_packer(time_type: type, names: tuple[str, ...], types: tuple[type, ...]) -> Checked:
    return _unrolled(len(names))(_pack(_CODES[time_type], types), itemgetter(*names), time_type, *types)


def never(header: object, time: float, values: object) -> None:
    return None


@cache
def _unrolled(count: int) -> Callable[..., Checked]:
    """Compiles the factory of checked packers for `count` values, with the checks written out.

    With `map` in their place, recording by `update` takes a fifth longer. The source depends on `count`
    alone, and holds no caller's text.
    """
    items, types = (", ".join(f"{letter}{slot}" for slot in range(count)) for letter in "vt")
    checks = " and ".join(f"type(v{slot}) is t{slot}" for slot in range(count))
    namespace: dict[str, Any] = {}
    source = f"""
def make(pack, get, time_type, {types}):
    def checked(header, time, values):
        if type(values) is dict and len(values) == {count} and type(time) is time_type:
            try:
                {items} = get(values)
            except KeyError:
                return None
            if {checks}:
                return pack(header, time, {items})
    return checked
"""
    exec(source, namespace)
    return namespace["make"]  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def _pack(time_code: str, types: tuple[type, ...]) -> Callable[..., bytes]:
    words = time_code + "".join(_CODES.get(each, "q") for each in types)
    slots = [slot for slot, each in enumerate(types) if each in _PACKED]
    if not slots:
        return struct.Struct(f"<8s{words}").pack
    pack_words, text = struct.Struct(f"<Q{words}").pack, values.pack_text

    def pack(header: int, time: float, *given: Any) -> bytes:
        items, tail = list(given), b""
        for slot in slots:
            item = items[slot]
            packed = text(item) if type(item) is str and len(item) < 100 else values.pack(item, "")
            items[slot] = len(packed)
            tail += packed
        return pack_words(header + (len(tail) + 7 >> 3), time, *items) + tail + bytes(-len(tail) & 7)

    return pack
