"""The core's values as msgpack. An instance is a map whose key `$` names its class."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

import attrs
import msgpack
import numpy as np

from thinghistory.core import ops
from thinghistory.core.catalog import SavedCatalog
from thinghistory.core.columnar.table import Array, Table, is_nones
from thinghistory.core.delivery.ring import Parcel
from thinghistory.core.entries.entries import Entries
from thinghistory.core.history.block import Block
from thinghistory.core.parameters import HistoryParameters

Makers = Mapping[str, Callable[..., Any]]  # by class name


def _array(dtype: str, shape: list[int], data: Any, base: int | None = None) -> Array:
    if base is not None:
        return np.asarray(np.frombuffer(data, dtype).reshape(shape).astype(np.int64) + base)
    if dtype != "O":
        return np.frombuffer(bytearray(data), dtype).reshape(shape)
    array = np.empty(shape, object)
    if data:
        array.ravel()[:] = np.fromiter(data, object, len(data))
    return array


def _plain_array(array: Array) -> dict[str, Any]:
    """Ids, flags and counts are written as small offsets from a base: every byte wears an SD card."""
    if array.dtype == object:
        cells = [] if is_nones(array) else array.ravel().tolist()
        return {"dtype": "O", "shape": array.shape, "data": cells if any(cells) else None}
    extra = {}
    if array.dtype == np.int64 and array.size > 8 and abs(int(array.flat[0]) - int(array.flat[-1])) < 1 << 32:
        base = int(array.min())
        if (narrow := np.min_scalar_type(int(array.max()) - base)).itemsize < 8:
            array, extra = (array - base).astype(narrow), {"base": base}
    data = np.ascontiguousarray(array).ravel().view(np.uint8).data
    return {"dtype": array.dtype.str, "shape": array.shape, "data": data} | extra


_MAKERS: Makers = {
    "Array": _array,
    "Table": Table,
    "HistoryParameters": HistoryParameters,
    **{kind.__name__: kind for kind in (*get_args(ops.Op), Block, Entries, Parcel, SavedCatalog)},
}


def _plain(value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return {"$": "Array", **_plain_array(value)}
    if isinstance(value, Table):
        return {"$": "Table", **vars(value)}
    if isinstance(value, HistoryParameters):
        return {"$": "HistoryParameters", **value.to_dict()}
    fields = (field.name for field in attrs.fields(type(value)) if field.metadata.get("stored", True))
    return {"$": type(value).__name__, **{name: getattr(value, name) for name in fields}}


def encode(value: Any) -> bytes:
    return msgpack.packb(value, default=_plain)


def decode(payload: bytes | memoryview, makers: Makers | None = None) -> Any:
    """`makers` adds the classes that belong to a directory."""
    known = {**_MAKERS, **makers} if makers else _MAKERS
    return msgpack.unpackb(payload, object_hook=lambda map: known[map.pop("$")](**map) if "$" in map else map)
