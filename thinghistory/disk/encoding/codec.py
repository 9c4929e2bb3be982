"""Encodes the core's values as msgpack. A value is a map of its fields, with its tag under the key `$`."""

from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from thinghistory.core.columnar.arrays import Array
from thinghistory.core.columnar.table import is_nones
from thinghistory.core.parameters import HistoryParameters
from thinghistory.disk.encoding.form import Stored
from thinghistory.disk.encoding.schema import FORMS, TABLE, FrameAddress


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
    """Returns an array's stored fields. Ids, flags and counts become offsets from a base, to save space."""
    if array.dtype == object:
        items = [] if is_nones(array) else array.ravel().tolist()
        return {"dtype": "O", "shape": array.shape, "data": items if any(items) else None}
    extra = {}
    if array.dtype == np.int64 and array.size > 8 and abs(int(array.flat[0]) - int(array.flat[-1])) < 1 << 32:
        base = int(array.min())
        if (narrow := np.min_scalar_type(int(array.max()) - base)).itemsize < 8:
            array, extra = (array - base).astype(narrow), {"base": base}
    data = np.ascontiguousarray(array).ravel().view(np.uint8).data
    return {"dtype": array.dtype.str, "shape": array.shape, "data": data} | extra


_LOADERS: dict[str | None, Callable[[Stored], Any]] = {form.tag: form.load for form in FORMS.values()} | {
    "Array": lambda stored: _array(stored["dtype"], stored["shape"], stored["data"], stored.get("base")),
    "HistoryParameters": HistoryParameters.from_dict,
    TABLE: lambda columns: columns,
}


def _plain(value: Any) -> Stored:
    if isinstance(value, np.ndarray):
        return {"$": "Array", **_plain_array(value)}
    if isinstance(value, HistoryParameters):
        return {"$": "HistoryParameters", **value.to_dict()}
    form = FORMS[FrameAddress if isinstance(value, FrameAddress) else type(value)]
    return {"$": form.tag, **form.dump(value)} if form.tag else form.dump(value)


def encode(value: Any) -> bytes:
    return msgpack.packb(value, default=_plain)


def decode(
    payload: bytes | memoryview, opened: Callable[[FrameAddress], Any] = lambda address: address
) -> Any:
    """Decodes a payload. `opened` binds each frame's address in it to a directory."""

    def loaded(stored: Stored) -> Any:
        value = _LOADERS[stored.pop("$")](stored) if "$" in stored else stored
        return opened(value) if isinstance(value, FrameAddress) else value

    return msgpack.unpackb(payload, object_hook=loaded)
