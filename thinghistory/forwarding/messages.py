"""The three data types: how a message is checked, and how messages are joined into a batch.

Any checked messages of one type join into a well-formed batch, in UTF-8, with their text as it came.
"""

import json
import re
from collections.abc import Callable, Sequence
from hashlib import sha256
from html import escape
from xml.parsers import expat

import attrs
import orjson

from thinghistory.core.columnar import values
from thinghistory.core.entries.batch import jsonable
from thinghistory.core.errors import InvalidTypeError, InvalidValueError

LARGEST = values.MAX_BYTES

_DECLARATION = re.compile(r"\A<\?xml\s[^>]*\?>")
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml\s[^>]*encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")
_SPACE = " \t\r\n"


@attrs.frozen
class Batch:
    """What a listener gets. `key` is the same whenever this batch is sent again, and no other has it."""

    key: str
    data_type: str
    body: bytes = attrs.field(repr=False)
    messages: Sequence[bytes] = attrs.field(repr=False)

    @classmethod
    def of(cls, messages: Sequence[bytes], data_type: str, place: str) -> Batch:
        """Joins messages into a batch. `place` distinguishes it from other batches of equal messages."""
        form = DATA_TYPES[data_type]
        body = b"".join((form.opening, form.separator.join(messages), form.closing))
        return cls(sha256(f"{place}\n".encode() + body).hexdigest()[:32], data_type, body, messages)

    @property
    def content_type(self) -> str:
        return DATA_TYPES[self.data_type].content_type


Listener = Callable[[Batch], object]


def checked(message: object, data_type: str) -> bytes:
    """Checks a message, and returns it as it is queued. A list or a dict becomes JSON."""
    if isinstance(message, list | dict) and data_type != "xml":
        values.encode(message, "message")
        message = orjson.dumps(jsonable(message), option=orjson.OPT_SERIALIZE_NUMPY)
    if not isinstance(message, str | bytes):
        raise InvalidTypeError(f"a message must be text or bytes, not {type(message).__name__}")
    _check_size(message)
    try:
        text = message if isinstance(message, str) else message.decode(_encoding(message, data_type))
        if not (text := text.removeprefix("\ufeff")).strip():
            raise ValueError("it is empty")
        data = DATA_TYPES[data_type].check(text)
    except (ValueError, LookupError, expat.ExpatError) as error:
        raise InvalidValueError(f"the message is not valid as data-type {data_type}: {error}") from None
    _check_size(data)
    return data


def from_json(texts: list[bytes], data_type: str) -> list[bytes]:
    """Returns messages for entries or events, given as JSON on one line each."""
    if data_type != "xml":
        return texts
    # JSON has escaped all else that XML forbids.
    legal = (text.decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff") for text in texts)
    return [f"<json>{escape(text, quote=False)}</json>".encode() for text in legal]


def _check_size(message: str | bytes) -> None:
    if len(message) > LARGEST:
        raise InvalidValueError("the message is larger than 1 MiB")


def _encoding(message: bytes, data_type: str) -> str:
    declared = _DECLARED_ENCODING.match(message) if data_type == "xml" else None
    if declared:
        return declared[1].decode()
    guess = json.detect_encoding(message)  # with no byte order mark it goes by NULs, which a record may have
    return "utf-8" if data_type == "record" and guess.endswith(("-le", "-be")) else guess


def _record(text: str) -> bytes:
    return text.rstrip("\r\n").encode()


def _json(text: str) -> bytes:
    data = text.strip(_SPACE).encode()
    orjson.loads(data)
    return data


def _xml(text: str) -> bytes:
    data = _DECLARATION.sub("", text.lstrip(_SPACE)).strip(_SPACE).encode()
    parser = expat.ParserCreate("utf-8", namespace_separator=" ")
    parser.StartDoctypeDeclHandler = _refuse_dtd
    parser.Parse(b" " + data, True)  # as in a batch, where a declaration or a byte order mark is misplaced
    return data


def _refuse_dtd(*_: object) -> None:
    raise ValueError("it has a DTD")


@attrs.frozen
class _Form:
    check: Callable[[str], bytes]
    content_type: str
    opening: bytes
    separator: bytes
    closing: bytes


DATA_TYPES = {
    "record": _Form(_record, "text/plain; charset=utf-8", b"", b"\n", b""),
    "xml": _Form(_xml, "application/xml; charset=utf-8", b'<items type="array">', b"", b"</items>"),
    "json": _Form(_json, "application/json", b"[", b",", b"]"),
}
