"""Writes a command's results to standard output or a file, and to a plot."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import attrs

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import printable
from thinghistory.core.parameters import HistoryParameters
from thinghistory.files import plotting
from thinghistory.files.extent import Scannable
from thinghistory.files.report import TerminalReport
from thinghistory.formats.output import display, writing

_FORMATS = ("table", "csv", "jsonl", "parquet")
_LINES_AT_ONCE = 10_000


@attrs.frozen
class Output:
    """Checks at once what would otherwise fail after the work. `inputs` are never written over."""

    _format: str | None
    _output: Path | None
    _plot: Path | None
    _wide: bool = False
    _inputs: Sequence[Path] = ()

    def __attrs_post_init__(self) -> None:
        if self.format not in _FORMATS:
            raise InvalidValueError(f"--format must be table, csv, jsonl or parquet, not {self.format!r}")
        if self._plot:
            plotting.check_target(self._plot)
        if self._output is None:
            if self.format == "parquet" and sys.stdout.isatty():
                raise InvalidValueError("Parquet is not for a terminal; give --output FILE")
        elif not self._output.parent.is_dir():
            raise InvalidValueError(f"--output: there is no directory {str(self._output.parent)!r}")
        elif self._output.exists() and any(map(self._output.samefile, filter(Path.exists, self._inputs))):
            raise InvalidValueError(f"--output would write over {self._output}, which is to be read")

    @property
    def format(self) -> str:
        if self._format or not self._output:
            return self._format or "table"
        ending = self._output.suffix.lower()[1:]
        if ending not in (*_FORMATS, "txt"):
            raise InvalidValueError(
                f"{self._output} does not end in .csv, .jsonl, .parquet or .txt; give --format"
            )
        return ending.replace("txt", "table")

    def draw(self, history: Scannable, parameters: HistoryParameters, report: TerminalReport) -> None:
        if self._plot:
            plotting.save(plotting.figure(history, parameters, report.note), self._plot)

    def write(self, batches: Iterable[HistoryBatch], report: TerminalReport) -> None:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(self._output.open("wb")) if self._output else sys.stdout.buffer
            self._write(_watched(batches, report, not file.isatty()), file)
            file.flush()

    def _write(self, batches: Iterable[HistoryBatch], file: IO[bytes]) -> None:
        if self.format == "parquet":
            writing.write_parquet(batches, file, wide=self._wide)
        elif self.format == "jsonl":
            texts = writing.wide_json_lines(batches) if self._wide else _json_lines(batches)
            file.writelines((_in_ascii(text) if file.isatty() else text).encode() for text in texts)
        else:
            tables = display.wide_tables if self._wide else display.tables
            for text in (
                tables(batches) if self.format == "table" else writing.csv_pieces(batches, wide=self._wide)
            ):
                if file is sys.stdout.buffer and (file.isatty() or self.format == "table"):
                    write_text(text)
                else:
                    file.write(text.encode())


def _json_lines(batches: Iterable[HistoryBatch]) -> Iterator[str]:
    for batch in batches:
        for start in range(0, len(batch), _LINES_AT_ONCE):
            yield batch[start : start + _LINES_AT_ONCE].to_json_lines()


def _in_ascii(json_text: str) -> str:
    """Escapes control codes, for a terminal."""
    return re.sub(r"[^\n -~]+", lambda run: json.dumps(run[0])[1:-1], json_text)


def write_text(text: str) -> None:
    """Prints text for a person, in the terminal's encoding and without control codes."""
    lines = (line if line.isprintable() else printable(line) for line in text.split("\n"))
    sys.stdout.buffer.write("\n".join(lines).encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def _watched(
    batches: Iterable[HistoryBatch], report: TerminalReport, with_bar: bool
) -> Iterator[HistoryBatch]:
    """Shows how many entries have passed, and notes if there is none."""
    count = 0
    report.hide_bar()
    for batch in batches:
        count += len(batch)
        if with_bar:
            report.progress(f"writing {count:,} entries", None)
        yield batch
    report.hide_bar()
    if not count:
        report.note("no value matches")
