"""Adds the values of files to a recorder's history, without those that it already has.

A file is read to its end before any of it is added, so a refused file adds nothing. No record of past imports
is kept: the history itself is compared, so overlapping exports and an interrupted import come out right too.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import attrs

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.globs import literal_prefix
from thinghistory.files.inputs import File, Inputs, listed
from thinghistory.files.new_values import count_values, new_values
from thinghistory.files.report import Report
from thinghistory.files.staging import stage
from thinghistory.formats.options import ReadOptions, read_options
from thinghistory.recording.recorder import Recorder

_MOST_BYTES_A_VALUE = 24  # of a number in memory, with its time and its order
_MARGIN_BYTES = 1 << 20  # for what a directory holds beside the values


@attrs.frozen
class Imported:
    """How many of a file's values were `added`, and how many were `known` already."""

    file: str
    things: list[str]
    added: int
    known: int


def import_files(into: Recorder | File, files: File | Iterable[File], **options: Any) -> list[Imported]:
    """Imports each file in turn into a recorder, or the one in a directory, and then closes its windows.

    `options` are those of the command, such as `tz`, `time`, `thing_column` and `missing`.
    """
    reading, names = read_options(options), listed(files)
    with nullcontext(into) if isinstance(into, Recorder) else Recorder(into) as recorder:
        return list(importing(recorder, names, reading, Report()))


def importing(
    recorder: Recorder, files: list[File], options: ReadOptions, report: Report
) -> Iterator[Imported]:
    for file in files:
        with Inputs([file], options, report, may_grow=True) as inputs, _staged(inputs, recorder) as source:
            total = source.status()["history"]["samples"]
            _check_room(recorder, source, file)
            _keep_units(inputs.units, recorder)
            added = read = 0
            for tables, compared in new_values(source, recorder):
                recorder.extend(*tables)
                added, read = added + count_values(tables), read + compared
                report.progress(f"importing {Path(file).name}", read / total)
            recorder.close_windows()
            yield Imported(os.fspath(file), source.things(), added, total - added)


def _keep_units(units: dict[tuple[str, str], str], recorder: Recorder) -> None:
    """Describes the properties that have no unit yet. A name with `*` or `?` would describe others too."""
    things = defaultdict(list)
    for (thing, name), unit in sorted(units.items()):
        literal = literal_prefix(thing + name) == thing + name
        if literal and "unit" not in recorder.thing(thing).description(name):
            things[name, unit].append(thing)
    for (name, unit), own in things.items():
        recorder.describe(own, name, unit=unit)


@contextmanager
def _staged(inputs: Inputs, target: Recorder) -> Iterator[Recorder]:
    """Stages the file. If its size may matter, that is done on disk, where closing compresses it."""
    with ExitStack() as cleanup:
        source = cleanup.enter_context(stage(inputs.tables()))
        size = source.status()["history"]["bytes"]
        if target.directory and not source.directory and 2 * size + _MARGIN_BYTES > _room(target):
            cleanup.close()
            source = cleanup.enter_context(stage(inputs.tables(), on_disk=True))
        if target.directory and source.directory:
            source.close()
            source = cleanup.enter_context(Recorder(source.directory, read_only=True))
        yield source


def _room(recorder: Recorder) -> int:
    history = recorder.status()["history"]
    return int(max(history["limit"] - history["bytes"], 0))


def _check_room(recorder: Recorder, source: Recorder, file: File) -> None:
    """Refuses a file that would push older history out."""
    history, staged = recorder.status()["history"], source.status()["history"]
    room, size = _room(recorder), staged["bytes"]
    if source.directory and not recorder.directory:  # a large file is staged on disk in any case
        size = staged["samples"] * _MOST_BYTES_A_VALUE
    if size <= room:
        return
    new = sum(count_values(tables) for tables, _ in new_values(source, recorder))
    if (needed := size * new // staged["samples"]) > room:
        raise InvalidValueError(
            f"{file}: its new values take about {needed:,} bytes, and the history has room for "
            f"{room:,} of its limit of {history['limit']:,}; raise it with --history-limit"
        )
