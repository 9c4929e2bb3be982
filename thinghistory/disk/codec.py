"""The core's values as msgpack. A value of one of the listed classes is a map whose key `$` names the class."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

import attrs
import msgpack
import numpy as np

from thinghistory.core import ops
from thinghistory.core.block import Block
from thinghistory.core.catalog import SavedCatalog
from thinghistory.core.entries import Entries
from thinghistory.core.ring import Parcel
from thinghistory.core.table import Array, Table


def _array(dtype: str, shape: list[int], data: Any) -> Array:
    if dtype != "O":
        return np.frombuffer(bytearray(data), dtype).reshape(shape)
    array = np.empty(shape, object)
    if data:
        array.ravel()[:] = np.fromiter(data, object, len(data))
    return array


_MAKERS: dict[str, Callable[..., Any]] = {
    "Array": _array,
    "Table": Table,
    **{kind.__name__: kind for kind in (*get_args(ops.Op), Block, Entries, Parcel, SavedCatalog)},
}


def _plain(value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            cells = value.ravel().tolist()
            return {"$": "Array", "dtype": "O", "shape": value.shape, "data": cells if any(cells) else None}
        data = np.ascontiguousarray(value).ravel().view(np.uint8).data
        return {"$": "Array", "dtype": value.dtype.str, "shape": value.shape, "data": data}
    if isinstance(value, Table):
        return {"$": "Table", **vars(value)}
    fields = (field.name for field in attrs.fields(type(value)) if field.metadata.get("stored", True))
    return {"$": type(value).__name__, **{name: getattr(value, name) for name in fields}}


def encode(value: Any) -> bytes:
    return bytes(msgpack.packb(value, default=_plain))


def decode(payload: bytes | memoryview, makers: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """`makers` adds the classes that belong to a directory."""
    known = {**_MAKERS, **makers} if makers else _MAKERS
    return msgpack.unpackb(payload, object_hook=lambda map: known[map.pop("$")](**map) if "$" in map else map)
