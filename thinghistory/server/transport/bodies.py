"""Request bodies, read within a limit that also holds after unzipping. No JSON integer is rounded."""

import codecs
import json
import re
import zlib
from typing import Any

import orjson
from fastapi import Request

from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.numbers.integers import whole_or_text
from thinghistory.server.transport.problems import Refusal

MAX_BYTES = 32 << 20
MAX_CONTAINERS = 1_000_000  # parsed, an empty array takes twenty times the room of its text
MAX_VALUES = 5_000_000
MAX_GZIP_MEMBERS = 1000

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")
_LONG_INTEGER = re.compile(rb"[\[:,\s](?:-0{19}|0{20})0*+(?![.e])")


async def read_body(request: Request) -> bytes:
    """Returns the body, unzipped. Reading stops at the limit."""
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip"):
        raise Refusal(415, f"Content-Encoding must be gzip or identity, not {encoding!r:.40}")
    _check_size(int(request.headers.get("content-length", 0)))
    unzipper = _Unzipper() if encoding == "gzip" else None
    pieces, received = [], 0
    async for piece in request.stream():
        _check_size(received := received + len(piece))
        pieces.append(unzipper.feed(piece) if unzipper else piece)
    if unzipper and received and not unzipper.finished:
        raise InvalidValueError("the body is not valid gzip: it is cut short")
    return b"".join(pieces)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Refusal(413, f"a body is {MAX_BYTES >> 20} MiB at most, after unzipping: send it in parts")


class _Unzipper:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(wbits=31)
        self._size = self._members = 0

    @property
    def finished(self) -> bool:
        return self._member.eof

    def feed(self, data: bytes) -> bytes:
        pieces = []
        while data:
            if self._member.eof:
                self._member, self._members = zlib.decompressobj(wbits=31), self._members + 1
                if self._members >= MAX_GZIP_MEMBERS:
                    raise Refusal(413, f"a gzip body has {MAX_GZIP_MEMBERS:,} members at most")
            try:
                pieces.append(self._member.decompress(data, MAX_BYTES + 1 - self._size))
            except zlib.error as error:
                raise InvalidValueError(f"the body is not valid gzip: {error}") from None
            self._size += len(pieces[-1])
            _check_size(self._size)
            data = self._member.unused_data
        return b"".join(pieces)


def check_count(body: bytes, marks: bytes, most: int, meaning: str) -> None:
    """Bounds what a body becomes in memory, by counting the bytes that each begin or end one such part."""
    if len(body) > most and sum(map(body.count, marks)) > most:
        raise Refusal(413, f"a body has {most:,} {meaning} at most: send it in parts")


def parse_json(body: bytes) -> Any:
    check_count(body, b"[{", MAX_CONTAINERS, "objects and arrays")
    check_count(body, b",", MAX_VALUES, "values")
    try:
        parsed = orjson.loads(body := body.removeprefix(codecs.BOM_UTF8))
        return json.loads(body, parse_int=whole_or_text) if _may_be_rounded(body) else parsed
    except (orjson.JSONDecodeError, RecursionError) as error:
        raise InvalidValueError(f"the body is not valid JSON: {error}") from None


def _may_be_rounded(body: bytes) -> bool:
    """Returns whether the body may have an integer past 64 bits, which orjson would turn into a float."""
    shapes = body.translate(_DIGITS_AS_ZEROS)
    return b"0" * 19 in shapes and bool(_LONG_INTEGER.search(shapes))


async def read_json(request: Request) -> Any:
    return parse_json(await read_body(request))
