"""Chooses the columns that give each row its time, or says why the file does not settle that."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.time.instants import HOUR, SECOND
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.table import InputTable, clean_text
from thinghistory.formats.timestamps.kinds import Kind, is_half_column, kinds_of
from thinghistory.formats.timestamps.names import (
    CLOCK_WORDS,
    DATE_WORDS,
    PARTS,
    is_time_name,
    may_be_temperature,
    timeliness,
    words,
)
from thinghistory.formats.timestamps.stamps import Stamps

# Exports with several times in a row: the one that counts, and the others, which are left out.
_EXPORTS = {"_time": {"_start", "_stop"}, "time": {"end"}, "last_changed": {"last_updated", "last_reported"}}
_TWELVE_HOURS = r"(?:^|[ T])(?:0?[0-9]|1[0-2])(?:[:.]?[0-5][0-9]){0,2}(?:[.,][0-9]+)?$"
_LATE_HOURS = r"(?:^|[ T])(?:1[3-9]|2[0-4])(?:[:.]?[0-5][0-9]){0,2}(?:[.,][0-9]+)?$"


def choose(table: InputTable, options: ReadOptions) -> tuple[list[str], set[str]]:
    """Returns the time columns, and other columns that only say the same."""
    names, same = _choose(table, options)
    if options.time and options.time_format:
        return names, same
    return names + _half_of_day(table.first.columns, names), same


def _half_of_day(columns: Mapping[str, pl.Series], chosen: list[str]) -> list[str]:
    """Returns the column of AM and PM, if the `chosen` ones show a clock of twelve hours that lacks them."""
    halves = [name for name, cells in columns.items() if is_half_column(cells)]
    if not halves or set(halves) & set(chosen) or len(chosen) == 3:
        return []
    cells = columns[chosen[:4][-1]].drop_nulls()
    if cells.dtype != pl.String and not cells.dtype.is_integer():
        return []
    cells = clean_text(cells)
    twelve = cells.str.contains(_TWELVE_HOURS).sum() * 2 > len(cells)
    return halves[:1] if twelve and not cells.str.contains(_LATE_HOURS).any() else []


def _choose(table: InputTable, options: ReadOptions) -> tuple[list[str], set[str]]:
    if options.time:
        return [table.column(name, "--time") for name in options.time], set()
    columns = table.first.columns
    kinds = _kinds(columns)
    for name, others in _EXPORTS.items():
        same = {each for each in others & columns.keys() if kinds_of(each, columns[each])}
        if name in kinds and same:
            return [name], same
    choices = next(filter(None, _choices(list(columns), kinds, options)), [])
    if not choices:
        raise InvalidValueError(_why_none(table, kinds))
    chosen = choices[0] if len(choices) == 1 else _agreed(table, choices, options)
    if chosen is None:
        listed = " or ".join(" ".join(f"--time {name!r}" for name in choice) for choice in choices[:6])
        raise InvalidValueError(f"more than one column holds times; give {listed}")
    return chosen, {name for choice in choices for name in choice}


def _kinds(columns: Mapping[str, pl.Series]) -> dict[str, Kind]:
    """Returns the columns of times, without those that few rows fill, such as a calibration date."""
    kinds = {name: kind for name, cells in columns.items() if (kind := kinds_of(name, cells))}
    likely = [name for name, kind in kinds.items() if kind & (Kind.STAMP | Kind.DATE) or timeliness(name)]
    most = max((columns[name].count() for name in likely), default=0)
    return {name: kind for name, kind in kinds.items() if columns[name].count() * 2 > most}


def _choices(names: list[str], kinds: dict[str, Kind], options: ReadOptions) -> Iterator[list[list[str]]]:
    """Yields sets of rival choices, from the surest sign of a time to the weakest."""

    def having(kind: Kind) -> list[str]:
        return [name for name in kinds if kind & kinds[name]]

    epochs = [[name] for name in having(Kind.RECENT) if timeliness(name)]
    if stamps := having(Kind.STAMP):
        yield [[name] for name in stamps] + epochs
    dates = having(Kind.DATE | Kind.SERIAL)  # 10.10.10 may be a time of day, and 20240501 a serial number
    dates = [name for name in dates if Kind.CLOCK not in kinds[name] or words(name) & DATE_WORDS] or dates[:1]
    dates = [name for name in dates if timeliness(name) or name == names[0]] or dates
    yield [
        [date, clock] for date in dates for clock in _clocks(names, kinds, date) if clock not in dates
    ] + epochs
    yield [[date] for date in dates if timeliness(date)]
    if parts := _parts(names):
        yield [parts]
    counts = [name for name in names if not may_be_temperature(name)] if options.time_format else []
    yield [[name] for name in counts or having(Kind.EPOCH) if is_time_name(name)]
    yield [[date] for date in dates]
    yield [[name] for name in having(Kind.RECENT)]
    if options.time_format:
        yield [names[:1]]


def _clocks(names: list[str], kinds: dict[str, Kind], date: str) -> list[str]:
    """Returns the columns that may hold the time of day for `date`, preferring those named as times."""
    others = [name for name in names if name != date and Kind.EPOCH not in kinds.get(name, Kind(0))]
    named = [name for name in others if is_time_name(name) and words(name) & CLOCK_WORDS]
    clocks = [name for name in others if Kind.CLOCK in kinds.get(name, Kind(0))]
    return (
        [name for name in named if name in clocks]
        or named
        or [name for name in clocks if timeliness(name)]
        or [name for name in clocks if names.index(name) == names.index(date) + 1]
    )


def _parts(names: Sequence[str]) -> list[str]:
    """Returns columns such as year, month, day and hour."""
    found: list[str] = []
    for part in PARTS:
        name = next(
            (each for each in names if each not in found and words(each) and words(each) <= part), None
        )
        if name is None:
            break
        found.append(name)
    if len(found) == 3:
        found += [name for name in names if words(name) == {"time"}][:1]
    return found if len(found) >= 3 else []


def _agreed(table: InputTable, choices: list[list[str]], options: ReadOptions) -> list[str] | None:
    """Returns one of `choices` if all give the same instants, though one may be local and one UTC."""
    try:
        times = [Stamps(table, choice, options, lambda _: None).read(table.first) for choice in choices]
    except InvalidValueError:
        return None
    best = max(range(len(choices)), key=lambda at: times[at].absolute)
    for other in times:
        gaps = (other.earliest - times[best].earliest).drop_nulls().abs()
        agree = gaps < SECOND
        if times[best].absolute and not other.absolute:
            agree = (gaps < 15 * HOUR) & ((gaps + SECOND - 1) % (HOUR // 4) < 2 * SECOND - 1)
        if gaps.is_empty() or not agree.all():
            return None
    return choices[best]


def _why_none(table: InputTable, kinds: dict[str, Kind]) -> str:
    remedy = "name it with --time, and give --time-format, such as '%d.%m.%Y %H:%M', s or ms"
    for name, cells in table.first.columns.items():
        example = next(iter(cells.drop_nulls().head(1)), "")
        if Kind.CLOCK in kinds.get(name, Kind(0)):
            return f"column {name!r} has times of day such as {example!r}, but no column has a date; add one"
        if is_time_name(name) and not may_be_temperature(name):
            return (
                f"column {name!r} has cells such as {str(example)[:60]!r}, which are no dates; "
                "give --time-format, such as '%d.%m.%Y %H:%M', or s or ms for a count from 0, "
                "or name another column with --time"
            )
    return (
        f"none of its columns ({', '.join(map(repr, list(table.first.columns)[:8]))}) holds times; {remedy}"
    )
