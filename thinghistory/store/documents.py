"""Encodes values as JSON that both databases can search, with an exact copy where JSON would alter them.

JSON has no NaN and no bytes, and PostgreSQL's has no NUL. SQL sees text in their place, and such a document
is also kept in msgpack, from which Python reads it back exactly.
"""

import json
import math
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgpack
import numpy as np
import orjson

from thinghistory.core.errors import InvalidTypeError, InvalidValueError

DEEPEST = 66
LARGEST = 64 << 20

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NEGATIVE_ZERO = re.compile(r"-0\.0\b")

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def storable(text: str) -> str:
    """Returns `text` with a visible sign for each NUL and each lone surrogate."""
    return _UNSTORABLE.sub(lambda found: "\u2400" if found[0] == "\0" else "\ufffd", text)


def pack(value: Any) -> bytes:
    return bytes(msgpack.packb(value, unicode_errors="surrogatepass"))


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, unicode_errors="surrogatepass", strict_map_key=False)


def checked(document: object, name: str) -> dict[str, Any]:
    """Returns a copy of a caller's event or subject, in plain Python types."""
    if not isinstance(document, Mapping):
        raise InvalidTypeError(f"{name} must be a dict, not {type(document).__name__}")
    copy = dict(plain(document, name))
    if len(pack(copy)) > LARGEST:
        raise InvalidValueError(f"{name} is larger than {LARGEST >> 20} MiB")
    return copy


def plain(value: object, path: str, depth: int = 0) -> Any:
    if depth > DEEPEST:
        raise InvalidValueError(f"{path[:80]}... is nested more than 64 levels deep")
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise InvalidValueError(f"{path} does not fit in 64 bits")
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if isinstance(value, list | tuple):
        return [plain(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(value)]
    if not isinstance(value, Mapping):
        raise InvalidTypeError(
            f"{path} is of type {type(value).__name__}: a value is a number, a bool, text, bytes, None,"
            " or a list or dict of those"
        )
    if wrong := [key for key in value if not isinstance(key, str)]:
        raise InvalidTypeError(f"{path} has the key {wrong[0]!r}, which is not text")
    return {key: plain(item, f"{path}.{key}", depth + 1) for key, item in value.items()}


def encode(document: Mapping[str, Any]) -> tuple[str, bytes | None]:
    """Returns the JSON, and the msgpack if the JSON would not give `document` back."""
    with suppress(orjson.JSONEncodeError):
        if not _may_be_altered(body := orjson.dumps(document).decode()):
            return body, None
    altered: list[object] = []
    body = to_json(_searchable(document, altered))
    return body, pack(document) if altered else None


def encode_all(documents: Sequence[Mapping[str, Any]]) -> tuple[Sequence[str], Sequence[bytes | None]]:
    """Returns `encode` of each, as two columns."""
    with suppress(orjson.JSONEncodeError):
        bodies = list(map(bytes.decode, map(orjson.dumps, documents)))
        if not _may_be_altered("".join(bodies)):
            return bodies, [None] * len(bodies)
    texts, exact = zip(*map(encode, documents), strict=True)
    return texts, exact


def decode(body: str, exact: bytes | None) -> dict[str, Any]:
    document: dict[str, Any] = orjson.loads(body) if exact is None else unpack(exact)
    return document


def _may_be_altered(body: str) -> bool:
    """Returns whether JSON may have lost a NaN, which orjson writes as null.

    One letter is looked for first, for speed.
    """
    return (
        ("u" in body and ("null" in body or "\\u0000" in body))
        or ("+" in body and "e+" in body)
        or ("-" in body and _NEGATIVE_ZERO.search(body) is not None)
    )


def _searchable(value: Any, altered: list[object]) -> Any:
    if isinstance(value, float):
        # PostgreSQL gives a large float back as an integer, and has no negative zero.
        if not abs(value) < 1e16 or (value == 0 and math.copysign(1, value) < 0):
            altered.append(value)
        return value if math.isfinite(value) else to_json(value)
    if isinstance(value, Mapping):
        return {_key(key, altered): _searchable(item, altered) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_searchable(item, altered) for item in value]
    if isinstance(value, bytes):
        altered.append(value)
        return b64encode(value).decode()
    if isinstance(value, str) and _UNSTORABLE.search(value):
        altered.append(value)
        return storable(value)
    return value


def _key(key: object, altered: list[object]) -> str:
    if not isinstance(key, str):
        altered.append(key)
    return str(_searchable(key, altered))
