"""JSON answers. Bytes become base64, and non-finite floats null, as in an entry."""

from collections.abc import Iterable
from typing import Any

import orjson
from fastapi import Response

from thinghistory.core.entries.batch import jsonable


def json_response(content: Any, status: int = 200) -> Response:
    text = orjson.dumps(content, default=_bytes_as_text, option=orjson.OPT_UTC_Z)
    return Response(text, status, media_type="application/json")


def json_array(texts: Iterable[bytes]) -> orjson.Fragment:
    """Returns a part of an answer, from items that are JSON already."""
    return orjson.Fragment(b"[%b]" % b",".join(texts))


def _bytes_as_text(value: Any) -> Any:
    if not isinstance(value, bytes):
        raise TypeError
    return jsonable(value)
