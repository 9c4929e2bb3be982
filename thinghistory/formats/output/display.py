"""Entries as tables for a person: one for each property of each thing, or for raw values one for each thing.

No text reaches the terminal with a control code in it.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

from thinghistory.core import aggregates
from thinghistory.core.entries.batch import HistoryBatch, HistoryEntry
from thinghistory.core.messages import printable
from thinghistory.core.time.instants import to_text
from thinghistory.formats.output import wide
from thinghistory.formats.output.text_table import text_table
from thinghistory.formats.output.writing import as_text

_CELLS_PER_PAGE = 300_000
_LONGEST_TEXT = 60


class _Section(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


def tables(batches: Iterable[HistoryBatch]) -> Iterator[str]:
    """Yields the text, a table at a time. A long result comes in pages, each with its own tables."""
    gap = ""
    for page, zone in _pages(batches):
        windowed = any(entry.end_ns > entry.time_ns for entry in page)
        times = _times(sorted({entry.time_ns for entry in page}), zone)
        things = defaultdict(list)
        for entry in page:
            things[entry.thing].append(entry)
        heading = f"time ({zone})"
        for thing in sorted(things):
            for title, header, rows in (_windows if windowed else _updates)(things[thing], times):
                table = text_table([[heading, *header], *rows], right=range(1, len(header) + 1))
                yield f"{gap}{printable(thing + title)}\n{table}"
                gap = "\n"


def wide_tables(batches: Iterable[HistoryBatch]) -> Iterator[str]:
    """Yields tables with a row for each time. A long result comes in several."""
    for number, (piece, arrays) in enumerate(wide.pieces(batches)):
        times = _times(arrays.pop("time").view("int64").tolist(), piece.zone).values()
        rows = zip(times, *(_rounded(cells.tolist()) for cells in arrays.values()), strict=True)
        header = [f"time ({piece.zone})", *map(printable, arrays)]
        yield "\n" * bool(number) + text_table([header, *map(list, rows)], right=range(1, len(header)))


def _pages(batches: Iterable[HistoryBatch]) -> Iterator[tuple[list[HistoryEntry], tzinfo]]:
    page: list[HistoryEntry] = []
    cells, zone = 0, HistoryBatch().zone
    for batch in batches:
        zone = batch.zone
        for entry in batch:
            page.append(entry)
            cells += len(entry.values) + 5
            if cells > _CELLS_PER_PAGE:
                yield page, zone
                page, cells = [], 0
    if page:
        yield page, zone


def _times(times: Sequence[int], zone: tzinfo) -> dict[int, str]:
    """Formats times briefly: with no trailing zeros, and an offset only in a repeated hour."""
    parts = [re.split(r"(?=Z$|[+-]\d\d:\d\d$)", to_text(time, zone).replace("T", " ")) for time in times]
    clocks = [clock for clock, _ in parts]
    for zeros in (" 00:00:00", ":00"):
        if all(clock.endswith(zeros) for clock in clocks):
            clocks = [clock.removesuffix(zeros) for clock in clocks]
            break
    if len(set(clocks)) < len(clocks):
        clocks = [clock + offset for clock, (_, offset) in zip(clocks, parts, strict=True)]
    return dict(zip(times, clocks, strict=True))


def _updates(entries: list[HistoryEntry], times: dict[int, str]) -> Iterator[_Section]:
    keys = list(dict.fromkeys(key for entry in entries for key in entry.values))
    rows = [
        [times[entry.time_ns], *(_exact(entry.values[key]) if key in entry.values else None for key in keys)]
        for entry in entries
    ]
    yield _Section("", keys, rows)


def _windows(entries: list[HistoryEntry], times: dict[int, str]) -> Iterator[_Section]:
    properties: dict[str, list[str]] = defaultdict(list)
    for key in dict.fromkeys(key for entry in entries for key in entry.values):
        properties[aggregates.property_of(key)].append(key)
    for name, keys in properties.items():
        keys.sort(
            key=lambda key: (
                (aggregates.rank(found[1]), key) if (found := aggregates.of_key(key)) else ((math.inf,), key)
            )
        )
        own = [entry for entry in entries if any(key in entry.values for key in keys)]
        columns = [
            [times[entry.time_ns] for entry in own],
            *(_rounded([entry.values.get(key) for entry in own]) for key in keys),
        ]
        header = [key.removeprefix(name)[1:] or "Last" for key in keys]
        if any(entry.partial for entry in own):
            header.append("")
            columns.append(["partial" if entry.partial else None for entry in own])
        yield _Section(f": {name}", header, list(map(list, zip(*columns, strict=True))))


def _exact(value: Any) -> str:
    text = as_text(value)
    text = text if text.isprintable() else printable(text)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def _rounded(values: list[Any]) -> list[str | None]:
    """Formats a column's floats with equal decimals: as few as are exact, or about six digits."""
    sizes = sorted(abs(each) for each in values if type(each) is float and each and math.isfinite(each))
    typical = sizes[len(sizes) // 2] if sizes else 1.0
    most = max(5 - int(f"{typical:e}".partition("e")[2]), 2)
    decimals = next((n for n in range(most) if all(round(each, n) == each for each in sizes)), most)

    def shown(value: Any) -> str | None:
        if type(value) is not float:
            return None if value is None else _exact(value)
        plain = decimals < 12 and abs(value) < 1e15 and (not value or abs(value) >= 10.0**-decimals)
        return f"{value:.{decimals}f}" if plain else f"{value:.6g}"

    return list(map(shown, values))
