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
from pathlib import Path
from typing import IO

import attrs

from thinghistory.core.errors import InvalidValueError

BLOCK_BYTES = 4 << 20
MAX_LINE = 4 << 20

_HIGH_BYTES = bytes(range(128, 256))


@attrs.frozen
class Block:
    """Text whose line ends are all `\\n`, the number of its first line, and the share of the file read."""

    text: str
    line: int
    done: float


@attrs.frozen
class Source:
    path: Path
    encoding: str | None
    _cleanup: ExitStack

    def head(self, size: int) -> bytes:
        with self._unzipped() as (stream, _):
            return stream.read(size)

    def plain_path(self) -> Path:
        """The content as a file of its own, for readers that seek."""
        with self._unzipped() as (stream, file):
            return self.path if stream is file else _spooled(stream, self._cleanup)

    def texts(self) -> Iterator[Block]:
        """The text in pieces that may end anywhere. NULs, which loggers leave after a power cut, go."""
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        encoding, decoder, line = self.encoding, None, 1
        size = max(self.path.stat().st_size, 1)
        with self._unzipped() as (stream, file):
            while True:
                raw = stream.read(BLOCK_BYTES)
                if encoding is None and (not raw.isascii() or (line == 1 and b"\0" in raw[:4])):
                    raw += stream.readline(4096)
                    encoding = _detected(raw)
                if encoding and not decoder:
                    decoder = codecs.getincrementaldecoder(encoding)()
                try:
                    text = decoder.decode(raw, not raw) if decoder else raw.decode()
                except UnicodeError as error:
                    line += raw.count(b"\n", 0, getattr(error, "start", 0))
                    raise InvalidValueError(
                        f"line {line}: it is not {encoding} text; name the encoding with --encoding"
                    ) from None
                text = newlines.decode(text.replace("\0", "").replace("\ufeff", ""), not raw)
                yield Block(text, line, min(file.tell() / size, 1))
                line += text.count("\n")
                if not raw:
                    return

    def blocks(self) -> Iterator[Block]:
        """The text in pieces of whole lines."""
        rest, line = "", 1
        for piece in self.texts():
            end, line = piece.text.rfind("\n") + 1, piece.line
            if len(rest) + (piece.text.find("\n") if end else len(piece.text)) > MAX_LINE:
                raise InvalidValueError(f"line {line}: it is longer than the limit of {MAX_LINE >> 20} MiB")
            if end:
                yield Block(rest + piece.text[:end], line, piece.done)
                rest = ""
            rest += piece.text[end:]
        if rest:
            yield Block(rest + "\n", line, 1)

    @contextmanager
    def _unzipped(self) -> Iterator[tuple[io.BufferedIOBase, io.BufferedIOBase]]:
        with self.path.open("rb") as file:
            try:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file, file
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InvalidValueError(f"its gzip data is damaged or cut short ({error})") from None


@contextmanager
def open_source(name: str | os.PathLike[str], encoding: str | None = None) -> Iterator[Source]:
    """`-` is standard input. A pipe is copied to a temporary file, as a later row may settle an earlier."""
    path = Path(name)
    with ExitStack() as cleanup:
        if name == "-":
            path = _spooled(sys.stdin.buffer, cleanup)
        elif not path.exists():
            raise InvalidValueError("there is no such file")
        elif path.is_dir():
            raise InvalidValueError(f"it is a directory; name the files in it, such as {path / '*.csv'}")
        elif not path.is_file():
            with path.open("rb") as pipe:
                path = _spooled(pipe, cleanup)
        yield Source(path, encoding, cleanup)


def _spooled(stream: IO[bytes] | io.BufferedIOBase, cleanup: ExitStack) -> Path:
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="thinghistory-"))) / "input"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def _detected(raw: bytes) -> str:
    """The detector judges prose, and its ranking of a table's few words is chance: UTF-8 wins if it fits."""
    from charset_normalizer import from_bytes

    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in raw[:4]:
        sample, allowed = raw[: min(len(raw), 4096) & ~1], ["utf_16", "utf_16_le", "utf_16_be"]
    else:
        sample, allowed = raw.rstrip(_HIGH_BYTES) if len(raw) > BLOCK_BYTES else raw, ["utf_8", "cp1252"]
    matches = from_bytes(sample, cp_isolation=allowed, threshold=1000, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=lambda name: name != "utf_8", default="utf_8")
