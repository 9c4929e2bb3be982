"""The options that `summarize`, `import` and `read` share, and their conversion to library arguments."""

from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinghistory.core.errors import InputError

if TYPE_CHECKING:
    from thinghistory.core.parameters import HistoryParameters
    from thinghistory.formats.options import ReadOptions

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def option(names: str, metavar: str, text: str, **settings: Any) -> Decorator:
    return click.option(*names.split(), metavar=metavar, help=text, **settings)


def repeatable(names: str, metavar: str, text: str) -> Decorator:
    return option(names, metavar, text, multiple=True)


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, each: each(inner), reversed(options), command)


windows = _together(  # for `history_parameters`
    option(
        "--window -w", "LENGTH", "Such as 15m, 1h, 1d, 1w, 1mo or 1y; all gives one entry for each thing."
    ),
    repeatable(
        "--compute",
        "LIST",
        "Of avg,min,max,n (the default), sum, std, first, median, p95 and the like, angle_avg, increase, "
        "time_avg, integral, coverage, duration and starts.",
    ),
    repeatable("--property -p properties", "NAME", "Only this property, or glob. Repeatable."),
    option("--tz", "ZONE", "Of the windows and times, such as Europe/Berlin or +05:30. UTC by default."),
    option("--window-offset", "LENGTH", "Shifts the windows: with 6h, a day starts at 06:00."),
    option("--max-hold", "LENGTH", "How long a value holds at most."),
    option(
        "--meter",
        "total|resetting|net",
        "For increase: a daily counter resets, and a net one runs both ways.",
        default="total",
    ),
    option("--fill", "previous", "Gives a window with no value the one from before it."),
)
results = _together(  # for an `Output`
    option("--format -f form", "table|csv|jsonl|parquet", "By default a table, or what --output ends in."),
    option("--output -o", "FILE", "Writes there, not to standard output.", type=Path),
    click.option("--wide", is_flag=True, help="One row for each time, and a column for each thing and key."),
    option(
        "--plot", "FILE", "Also draws a .png, .svg or .pdf: the first aggregate, or as described.", type=Path
    ),
)
reading = _together(  # for `read_options`, with --tz
    option("--thing", "NAME", "The thing of every row; by default the file's stem."),
    repeatable("--thing-column", "COLUMN", "The column that names the thing. Repeatable."),
    repeatable("--time", "COLUMN", "The column of times. Repeat it for a date and a time of day."),
    option("--time-format", "FORMAT", "Such as '%d.%m.%Y %H:%M'; or s, ms, us, ns or excel for numbers."),
    option("--date-order", "dmy|mdy|ymd", "How to read 01/02/03, where no row settles it."),
    option("--input-tz", "ZONE", "The zone of times that name none, if it is not --tz."),
    repeatable("--missing", "VALUE", "A marker for no value, as in --missing=-200. Repeatable."),
    option("--decimal", "point|comma", "How to read 1,234, where no row settles it."),
    option("--encoding", "NAME", "For text that is not UTF-8, UTF-16 or Windows-1252."),
    option("--sheet", "NAME", "Which of a workbook's sheets, or of a JSON object's tables."),
    click.option("--skip-bad-rows", is_flag=True, help="Leaves out and counts rows that cannot be read."),
)


def history_parameters(given: Mapping[str, Any], *, aggregated: bool) -> HistoryParameters:
    from thinghistory.core.parameters import HistoryParameters
    from thinghistory.files.summary import USUAL_AGGREGATES

    compute = [name for each in given["compute"] for name in each.replace(",", " ").split()]
    try:
        return HistoryParameters(
            properties=given["properties"] or None,
            sampling_window=0 if given["window"] in (None, "all") else given["window"],
            compute=compute or (USUAL_AGGREGATES if aggregated else ()),
            timezone=given["tz"],
            window_offset=given["window_offset"] or 0,
            max_hold=given["max_hold"],
            meter=given["meter"],
            fill=given["fill"],
        )
    except InputError as error:
        names = {
            "sampling_window": "--window",
            "compute": "--compute",
            "meter": "--meter",
            "fill": "--fill",
            "timezone": "--tz",
            "window_offset": "--window-offset",
            "max_hold": "--max-hold",
        }
        raise error.renamed(names.get(error.field, error.field)) from None


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    import attrs

    from thinghistory.formats.options import ReadOptions

    return ReadOptions(**{name: given[name] for name in attrs.fields_dict(ReadOptions)})
