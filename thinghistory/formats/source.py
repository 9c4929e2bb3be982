"""A file's content as bytes or text, unzipped, which can be read from the start any number of times."""

import codecs
import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

import attrs
import numpy as np

from thinghistory.core.errors import InvalidValueError

BLOCK_BYTES = 4 << 20
MAX_LINE = 4 << 20

_HIGH_BYTES = bytes(range(128, 256))


@attrs.frozen
class TextBlock:
    """UTF-8 whose line ends are all `\\n`, the number of its first line, and the share of the file read."""

    data: bytes
    line: int
    done: float
    unended: bool = False  # whether the last line end was added, as the file lacks it

    @property
    def text(self) -> str:
        return self.data.decode()


@attrs.frozen(slots=False)
class Source:
    path: Path
    encoding: str | None
    _cleanup: ExitStack

    def head(self, size: int) -> bytes:
        with self._unzipped() as (stream, _):
            return stream.read(size)

    def plain_path(self) -> Path:
        """Returns the content as a file of its own, for readers that seek."""
        with self._unzipped() as (stream, file):
            return self.path if stream is file else _spooled(stream, self._cleanup)

    def pieces(self) -> Iterator[TextBlock]:
        """Yields the text in pieces, without the NULs that loggers leave after a power cut."""
        decoder, line, after_return = _Decoder(self.encoding), 1, False
        size = max(self.path.stat().st_size, 1)
        with self._unzipped() as (stream, file):
            while True:
                raw = stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES // 1000)
                data = decoder.as_utf8(raw, line)
                data = data.replace(b"\0", b"") if b"\0" in data else data
                data, after_return = data.removeprefix(b"\n" * after_return), data.endswith(b"\r")
                data = _with_plain_line_ends(data) if b"\r" in data else data
                last = 0 < len(raw) < BLOCK_BYTES
                unended = last and bool(data) and not data.endswith(b"\n")
                data = data + b"\n" if unended else data
                yield TextBlock(data, line, min(file.tell() / size, 1), unended)
                if last:  # what a logger adds from now on would start within a line
                    stream = io.BytesIO()
                line += count_byte(data, "\n")
                if not raw:
                    return

    def blocks(self) -> Iterator[TextBlock]:
        """Yields the text, cut between lines."""
        rest, line = b"", 1
        for piece in self.pieces():
            end, line = piece.data.rfind(b"\n") + 1, piece.line
            if len(rest) + (piece.data.find(b"\n") if end else len(piece.data)) > MAX_LINE:
                raise InvalidValueError(f"line {line}: it is longer than the limit of {MAX_LINE >> 20} MiB")
            if end:
                yield TextBlock(rest + piece.data[:end], line, piece.done, piece.unended)
                rest = b""
            rest += piece.data[end:]
        if rest:
            yield TextBlock(rest + b"\n", line, 1, unended=True)

    @cached_property
    def unended_line(self) -> int | None:
        """The number of the last line, if it has no line end."""
        return next((each.line + each.data.count(b"\n") - 1 for each in self.pieces() if each.unended), None)

    @contextmanager
    def _unzipped(self) -> Iterator[tuple[io.BufferedIOBase, io.BufferedIOBase]]:
        with self.path.open("rb") as file:
            try:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file, file
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InvalidValueError(f"its gzip data is damaged or cut short ({error})") from None


def count_byte(data: bytes, character: str) -> int:
    """Counts a character, several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _with_plain_line_ends(data: bytes) -> bytes:
    """Converts line ends to newlines. Deleting one byte is several times as fast as replacing two."""
    codes = np.frombuffer(data, np.uint8)
    if (codes.take(np.flatnonzero(codes == ord("\r")) + 1, mode="clip") == ord("\n")).all():
        return data.replace(b"\r", b"")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def path_of(name: str | os.PathLike[str], cleanup: ExitStack) -> Path:
    """Returns the path of an input.

    `-` is standard input. A pipe is copied to a temporary file, as a later row may settle an earlier.
    """
    path = Path(name)
    if name == "-":
        return _spooled(sys.stdin.buffer, cleanup)
    if not path.exists():
        raise InvalidValueError(f"{os.fspath(name)}: there is no such file")
    if path.is_dir():
        raise InvalidValueError(
            f"{os.fspath(name)}: it is a directory; name the files in it, such as {path / '*.csv'}"
        )
    if path.is_file():
        return path
    with path.open("rb") as pipe:
        return _spooled(pipe, cleanup)


def temporary_directory(cleanup: ExitStack) -> Path:
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="thinghistory-")))


def _spooled(stream: IO[bytes] | io.BufferedIOBase, cleanup: ExitStack) -> Path:
    path = temporary_directory(cleanup) / "input"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


class _Decoder:
    """Leaves the encoding open while the text is ASCII: the first accent may be on the last line."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self._decoder: codecs.IncrementalDecoder | None = None

    def as_utf8(self, raw: bytes, line: int) -> bytes:
        if not self._encoding and raw.isascii() and (line > 1 or b"\0" not in raw[:4]):
            return raw
        self._encoding = self._encoding or _detected(raw, at_start=line == 1)
        self._decoder = self._decoder or codecs.getincrementaldecoder(self._encoding)()
        try:
            return self._decoder.decode(raw, not raw).replace("\ufeff", "").encode()
        except UnicodeError as error:
            line += raw.count(b"\n", 0, getattr(error, "start", 0))
            raise InvalidValueError(
                f"line {line}: it is not {self._encoding} text; name the encoding with --encoding"
            ) from None


def _detected(raw: bytes, *, at_start: bool) -> str:
    """Returns the encoding of some text.

    UTF-8 wins if it fits. The detector judges prose: it ranks Windows-1252 first for a table's `Δp`.
    """
    from charset_normalizer import from_bytes

    if at_start and (raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in raw[:4]):
        sample, allowed = raw[: min(len(raw), 4096) & ~1], ["utf_16", "utf_16_le", "utf_16_be"]
    else:
        sample, allowed = raw.rstrip(_HIGH_BYTES) if len(raw) > BLOCK_BYTES else raw, ["utf_8", "cp1252"]
    matches = from_bytes(sample, cp_isolation=allowed, threshold=1000, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=lambda name: name != "utf_8", default="utf_8")
