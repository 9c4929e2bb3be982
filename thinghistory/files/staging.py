"""Puts files into a recorder of their own, from which they can be read whole and in order of time."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

import attrs

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.rows import Rows
from thinghistory.files.report import Report
from thinghistory.formats.ahead import ahead
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.reading import read_file
from thinghistory.recording.clock import ManualClock
from thinghistory.recording.recorder import Recorder

File = str | os.PathLike[str]

CELLS_IN_MEMORY = 16_000_000
_NO_LIMIT = 1 << 62


@attrs.define
class Staged:
    """`zones` has the zone that each file's header gives, or `None`."""

    recorder: Recorder
    zones: set[str | None]


def listed(files: File | Iterable[File]) -> list[File]:
    found = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not found:
        raise InvalidValueError("no file was given")
    return found


@contextmanager
def stage(
    files: list[File],
    options: ReadOptions,
    report: Report,
    wanted: Callable[[str], bool] = bool,
    *,
    on_disk: bool = False,
) -> Iterator[Staged]:
    """Small files stay in memory. Others go to a temporary directory, so that memory stays flat."""
    zones: set[str | None] = set()

    def read() -> Iterator[Rows]:
        for number, file in enumerate(files):
            with read_file(file, options, report.note, wanted) as reading:
                zones.add(reading.zone)
                for rows, done in reading.parts:
                    report.progress(f"reading {Path(file).name}", (number + done) / len(files))
                    yield rows

    with ExitStack() as cleanup:
        tables, first, cells = ahead(read()), [], 0
        while not on_disk and (rows := next(tables, None)):
            first.append(rows)
            cells += sum(map(len, rows.columns.values())) + len(rows.times)  # type: ignore[arg-type]
            on_disk = cells > CELLS_IN_MEMORY
        directory = (
            cleanup.enter_context(tempfile.TemporaryDirectory(prefix="thinghistory-")) if on_disk else None
        )
        recorder = cleanup.enter_context(Recorder(directory, clock=ManualClock(0), history_limit=_NO_LIMIT))
        for rows in chain((first.pop(0) for _ in range(len(first))), tables):
            recorder.extend(rows)
        yield Staged(recorder, zones)
