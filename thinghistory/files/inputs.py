"""The files of one command, as one stream of rows."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.hints import nearest
from thinghistory.core.names import matches
from thinghistory.core.rows import Rows
from thinghistory.files.report import Report
from thinghistory.formats.ahead import ahead
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.reading import read_file
from thinghistory.formats.writing import property_of

File = str | os.PathLike[str]


def listed(files: File | Iterable[File]) -> list[File]:
    found = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not found:
        raise InvalidValueError("no file was given")
    return found


@attrs.define
class Inputs:
    """Only properties that `patterns` may select are read. A pattern that selects none is a mistake."""

    files: list[File]
    options: ReadOptions
    patterns: tuple[str, ...] | None = None
    _zones: set[str | None] = attrs.Factory(set)
    _matches: dict[str, list[str]] = attrs.Factory(dict)

    @property
    def zone(self) -> str | None:
        """The zone of the output: `--tz`, or else that of the headers read so far, if they agree."""
        return self.options.tz or (next(iter(self._zones)) if len(self._zones) == 1 else None)

    @property
    def repeatable(self) -> bool:
        return all(file != "-" and Path(file).is_file() for file in self.files)

    def rows(self, report: Report) -> Iterator[tuple[Rows, float]]:
        """Each table, with the share of the files that has been read."""
        return ahead(self._rows(report))

    def _rows(self, report: Report) -> Iterator[tuple[Rows, float]]:
        for number, file in enumerate(self.files):
            with read_file(file, self.options, report.note, self._wanted) as reading:
                self._zones.add(reading.zone)
                for rows, part in reading.parts:
                    done = (number + part) / len(self.files)
                    report.progress(f"reading {Path(file).name}", done)
                    yield rows, done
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
        return self.patterns is None or bool(self._matches[name])
