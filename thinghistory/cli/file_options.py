"""The groups of options that `summarize`, `import` and `read` share, and what is made of their values."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinghistory.core.errors import InvalidValueError

if TYPE_CHECKING:
    from thinghistory.core.parameters import HistoryParameters
    from thinghistory.formats.options import ReadOptions

Command = Callable[..., None]

_OPTIONS = {
    "sampling_window": "--window",
    "compute": "--compute",
    "window_offset": "--window-offset",
    "max_hold": "--max-hold",
    "meter": "--meter",
}


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def takes(*groups: Command) -> Callable[[Command], Command]:
    """Puts the parameters of `groups` in place of a command's `**given`: Typer has no such groups."""

    def extended(command: Any) -> Any:
        *parameters, _ = inspect.signature(command).parameters.values()
        for group in groups:
            parameters += inspect.signature(group).parameters.values()
            command.__annotations__ |= group.__annotations__
        command.__signature__ = inspect.Signature(parameters)
        return command

    return extended


def windows(
    window: Annotated[
        str | None,
        option(
            "LENGTH",
            "Such as 15m, 1h, 1d, 1w, 1mo or 1y; all gives one entry for each thing.",
            "--window",
            "-w",
        ),
    ] = None,
    compute: Annotated[
        list[str] | None,
        option("LIST", "Of avg,min,max,n (the default), sum, std, first, time_avg and increase."),
    ] = None,
    properties: Annotated[
        list[str] | None, option("NAME", "Only this property, or glob. Repeatable.", "--property", "-p")
    ] = None,
    tz: Annotated[
        str | None,
        option("ZONE", "Such as Europe/Berlin or +05:30: the zone of windows and of times. UTC by default."),
    ] = None,
    window_offset: Annotated[
        str | None, option("LENGTH", "Shifts the windows: with 6h, a day starts at 06:00.")
    ] = None,
    max_hold: Annotated[str | None, option("LENGTH", "How long time_avg holds a value at most.")] = None,
    meter: Annotated[
        str, option("total|resetting", "For increase: with resetting, every fall is a reset.")
    ] = "total",
) -> None:
    """The options that `history_parameters` reads."""


def results(
    form: Annotated[
        str | None,
        option("table|csv|jsonl|parquet", "By default a table, or what --output ends in.", "--format", "-f"),
    ] = None,
    output: Annotated[
        Path | None, option("FILE", "Writes there, not to standard output.", "--output", "-o")
    ] = None,
    plot: Annotated[
        Path | None, option("FILE", "Also draws a .png, .svg or .pdf: the mean with a min-max band.")
    ] = None,
) -> None:
    """The options of a `Destination`."""


def reading(
    thing: Annotated[
        str | None, option("NAME", "The thing of every row; by default the file's stem.")
    ] = None,
    thing_column: Annotated[
        list[str] | None, option("COLUMN", "The column that names the thing. Repeatable.")
    ] = None,
    time: Annotated[
        list[str] | None, option("COLUMN", "The column of times. Repeat it for a date and a time of day.")
    ] = None,
    time_format: Annotated[
        str | None, option("FORMAT", "Such as '%d.%m.%Y %H:%M'; or s, ms, us, ns or excel for numbers.")
    ] = None,
    date_order: Annotated[
        str | None, option("dmy|mdy|ymd", "How to read 01/02/03, where no row settles it.")
    ] = None,
    input_tz: Annotated[
        str | None, option("ZONE", "The zone of times that name none, if it is not --tz.")
    ] = None,
    missing: Annotated[
        list[str] | None, option("VALUE", "A marker for no value, as in --missing=-200. Repeatable.")
    ] = None,
    decimal: Annotated[
        str | None, option("point|comma", "How to read 1,234, where no row settles it.")
    ] = None,
    encoding: Annotated[
        str | None, option("NAME", "For text that is not UTF-8, UTF-16 or Windows-1252.")
    ] = None,
    sheet: Annotated[
        str | None, option("NAME", "Which of a workbook's sheets, or of a JSON object's tables.")
    ] = None,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Leaves out rows that cannot be read, and counts them.")
    ] = False,
) -> None:
    """The options that `read_options` reads, with `tz`."""


def history_parameters(given: Mapping[str, Any], *, aggregated: bool) -> "HistoryParameters":
    from thinghistory.core.parameters import HistoryParameters
    from thinghistory.files.summary import USUAL_AGGREGATES

    compute = [name for each in given["compute"] or () for name in each.replace(",", " ").split()]
    try:
        return HistoryParameters(
            properties=given["properties"] or None,
            sampling_window=0 if given["window"] in (None, "all") else given["window"],
            compute=compute or (USUAL_AGGREGATES if aggregated else ()),
            timezone=given["tz"],
            window_offset=given["window_offset"] or 0,
            max_hold=given["max_hold"],
            meter=given["meter"],
        )
    except InvalidValueError as error:  # it starts with the parameter's name
        field, _, rest = str(error).partition(" ")
        raise InvalidValueError(f"{_OPTIONS.get(field, field)} {rest}") from None


def read_options(given: Mapping[str, Any]) -> "ReadOptions":
    import attrs

    from thinghistory.formats.options import ReadOptions

    return ReadOptions(**{name: given[name] for name in attrs.fields_dict(ReadOptions)})
