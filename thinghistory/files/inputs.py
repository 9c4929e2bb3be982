"""The files of one command, as one stream of rows that can be read any number of times."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Self

from thinghistory.core.aggregates import property_of
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.globs import matches
from thinghistory.core.ingest.rows import Rows
from thinghistory.core.messages import nearest
from thinghistory.files.report import Report
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.prefetch import prefetched
from thinghistory.formats.reading import read_file
from thinghistory.formats.source import path_of

File = str | os.PathLike[str]


def listed(files: File | Iterable[File]) -> list[File]:
    found = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not found:
        raise InvalidValueError("no file was given")
    return found


class Inputs:
    """Unless it `reads_all`, only properties that `patterns` may select are read.

    A pattern that selects none is a mistake. Each note is reported once, and the copies of pipes last until
    it is left as a context manager.
    """

    def __init__(
        self,
        files: list[File],
        options: ReadOptions,
        report: Report,
        patterns: tuple[str, ...] | None = None,
        *,
        may_grow: bool = False,
        reads_all: bool = False,
    ) -> None:
        self.files, self.options, self.report, self.patterns = files, options, report, patterns
        self.units: dict[tuple[str, str], str] = {}  # by thing and property, of the files read so far
        self._may_grow, self._reads_all = may_grow, reads_all
        self._note = cache(report.note)
        self._cleanup = ExitStack()
        self._paths: dict[int, Path] = {}
        self._zones: set[str | None] = set()
        self._matches: dict[str, list[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def zone(self) -> str | None:
        """The zone of the output: `--tz`, or else that of the headers read so far, if they agree."""
        return self.options.tz or (next(iter(self._zones)) if len(self._zones) == 1 else None)

    def rows(self) -> Iterator[tuple[Rows, float]]:
        """Returns each table, with the share of the files that has been read."""
        return prefetched(self._rows())

    def tables(self) -> Iterator[Rows]:
        return (rows for rows, _ in self.rows())

    def _rows(self) -> Iterator[tuple[Rows, float]]:
        for number, file in enumerate(self.files):
            if number not in self._paths:
                self._paths[number] = path_of(file, self._cleanup)
            path, grows = self._paths[number], self._may_grow
            with read_file(file, path, self.options, self._note, self._wanted, may_grow=grows) as reading:
                self._zones.add(reading.zone)
                for rows, part in reading.parts:
                    done = (number + part) / len(self.files)
                    self.report.progress(f"reading {Path(file).name}", done)
                    yield rows, done
                self.units |= reading.units()
        for pattern in self.patterns or ():
            if self._matches and not any(pattern in found for found in self._matches.values()):
                raise InvalidValueError(
                    f"there is no property {pattern!r}; the nearest is {nearest(pattern, self._matches)!r}"
                )

    def _wanted(self, name: str) -> bool:
        if self.patterns is not None and name not in self._matches:
            keys = (name, f"[{name}]")
            self._matches[name] = [
                pattern
                for pattern in self.patterns
                if any(matches(each, key) for each in (pattern, property_of(pattern)) for key in keys)
            ]
        return self.patterns is None or self._reads_all or bool(self._matches[name])
