"""Chooses the columns that give each row its time, or says why the file does not settle that."""

from collections.abc import Sequence

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.times import HOUR, SECOND
from thinghistory.formats.options import ReadOptions
from thinghistory.formats.stamps import Stamps
from thinghistory.formats.table import Table
from thinghistory.formats.time_kinds import Kind, kinds_of
from thinghistory.formats.time_names import CLOCK_WORDS, DATE_WORDS, PARTS, timeliness, words

# Exports with several times in a row: the one that counts, and the others, which are left out.
_EXPORTS = {"_time": {"_start", "_stop"}, "time": {"end"}, "last_changed": {"last_updated", "last_reported"}}


def choose(table: Table, options: ReadOptions) -> tuple[list[str], set[str]]:
    """The time columns, and other columns that only say the same."""
    if options.time:
        return [table.column(name, "--time") for name in options.time], set()
    columns = table.first.columns
    kinds = {name: kind for name, cells in columns.items() if (kind := kinds_of(name, cells))}
    filled = {
        name: columns[name].count()
        for name, kind in kinds.items()
        if kind & (Kind.STAMP | Kind.DATE) or timeliness(name)
    }
    kinds = {
        name: kind
        for name, kind in kinds.items()
        if name not in filled or filled[name] * 2 > max(filled.values())
    }
    for name, others in _EXPORTS.items():
        if name in kinds and others & kinds.keys():
            return [name], others & kinds.keys()
    choices = _choices(list(columns), kinds, options)
    if not choices:
        raise InvalidValueError(_why_none(table, kinds))
    chosen = choices[0] if len(choices) == 1 else _agreed(table, choices, options)
    if chosen is None:
        listed = " or ".join(" ".join(f"--time {name!r}" for name in choice) for choice in choices[:6])
        raise InvalidValueError(f"more than one column holds times; give {listed}")
    return chosen, {name for choice in choices for name in choice}


def _choices(names: list[str], kinds: dict[str, Kind], options: ReadOptions) -> list[list[str]]:
    def having(kind: Kind) -> list[str]:
        return [name for name in kinds if kind in kinds[name]]

    def is_written(name: str) -> bool:  # a serial number can look like 20240501
        return bool(timeliness(name)) or name == names[0] or len(having(Kind.STAMP) + having(Kind.DATE)) == 1

    epochs = [[name] for name in having(Kind.RECENT) if timeliness(name)]
    if stamps := [[name] for name in having(Kind.STAMP)]:
        return stamps + epochs
    dates = having(Kind.DATE) + having(Kind.SERIAL)
    dates = [name for name in dates if Kind.CLOCK not in kinds[name] or words(name) & DATE_WORDS] or dates[:1]
    dates = [name for name in dates if is_written(name)] or dates
    timed = [[date, clock] for date in dates for clock in _clocks(names, kinds, date) if clock not in dates]
    if choices := timed + epochs or [[date] for date in dates if timeliness(date)]:
        return choices
    if parts := _parts(names):
        return [parts]
    named = [
        [name]
        for name in names
        if timeliness(name) == 2 and (options.time_format or name in having(Kind.EPOCH))
    ]
    return (
        named
        or [[date] for date in dates]
        or [[name] for name in having(Kind.RECENT)]
        or [names[:1]] * bool(options.time_format)
    )


def _clocks(names: list[str], kinds: dict[str, Kind], date: str) -> list[str]:
    """The columns that may hold the time of day for `date`. One that is so named is never passed over."""
    others = [name for name in names if name != date and Kind.EPOCH not in kinds.get(name, Kind(0))]
    named = [name for name in others if timeliness(name) == 2 and words(name) & CLOCK_WORDS]
    clocks = [name for name in others if Kind.CLOCK in kinds.get(name, Kind(0))]
    return (
        [name for name in named if name in clocks]
        or named
        or [name for name in clocks if timeliness(name)]
        or [name for name in clocks if names.index(name) == names.index(date) + 1]
    )


def _parts(names: Sequence[str]) -> list[str]:
    """Columns such as year, month, day and hour."""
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


def _agreed(table: Table, choices: list[list[str]], options: ReadOptions) -> list[str] | None:
    """One of `choices`, if they tell the same moments: in the same way, or on a local clock and in UTC."""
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


def _why_none(table: Table, kinds: dict[str, Kind]) -> str:
    remedy = "name it with --time, and give --time-format, such as '%d.%m.%Y %H:%M', s or ms"
    for name, cells in table.first.columns.items():
        example = next(iter(cells.drop_nulls().head(1)), "")
        if Kind.CLOCK in kinds.get(name, Kind(0)):
            return f"column {name!r} has times of day such as {example!r}, but no column has a date; add one"
        if timeliness(name) == 2:
            return (
                f"column {name!r} has cells such as {str(example)[:60]!r}, which are no dates; "
                "give --time-format, such as '%d.%m.%Y %H:%M', or s or ms for a count from 0, "
                "or name another column with --time"
            )
    return (
        f"none of its columns ({', '.join(map(repr, list(table.first.columns)[:8]))}) holds times; {remedy}"
    )
