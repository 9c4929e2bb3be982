"""The commands `summarize`, `import` and `read`. They load nothing heavy until they run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinghistory.core.errors import InvalidValueError

if TYPE_CHECKING:
    from thinghistory.core.parameters import HistoryParameters
    from thinghistory.formats.options import ReadOptions

app = typer.Typer()

_OPTIONS = {
    "sampling_window": "--window",
    "compute": "--compute",
    "window_offset": "--window-offset",
    "max_hold": "--max-hold",
    "meter": "--meter",
}


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="CSV, JSON, JSON Lines, xlsx, Parquet or line protocol, gzipped or not; - is standard input.",
    ),
]
Directory = Annotated[Path, typer.Argument(metavar="DIRECTORY", help="The recorder's directory.")]

Window = Annotated[
    str | None,
    _option(
        "LENGTH", "Such as 15m, 1h, 1d, 1w, 1mo or 1y; all gives one entry for each thing.", "--window", "-w"
    ),
]
Compute = Annotated[
    list[str] | None,
    _option("LIST", "Of avg,min,max,n (the default), sum, std, first, time_avg and increase."),
]
Properties = Annotated[
    list[str] | None, _option("NAME", "Only this property, or glob. Repeatable.", "--property", "-p")
]
Tz = Annotated[
    str | None,
    _option("ZONE", "Such as Europe/Berlin or +05:30: the zone of windows and of times. UTC by default."),
]
WindowOffset = Annotated[str | None, _option("LENGTH", "Shifts the windows: with 6h, a day starts at 06:00.")]
MaxHold = Annotated[str | None, _option("LENGTH", "How long time_avg holds a value at most.")]
Meter = Annotated[str, _option("total|resetting", "For increase: with resetting, every fall is a reset.")]
Format = Annotated[
    str | None,
    _option("table|csv|jsonl|parquet", "By default a table, or what --output ends in.", "--format", "-f"),
]
Output = Annotated[Path | None, _option("FILE", "Writes there, not to standard output.", "--output", "-o")]
Plot = Annotated[
    Path | None, _option("FILE", "Also draws a .png, .svg or .pdf: the mean with a min-max band.")
]

Thing = Annotated[str | None, _option("NAME", "The thing of every row; by default the file's stem.")]
ThingColumn = Annotated[list[str] | None, _option("COLUMN", "The column that names the thing. Repeatable.")]
Time = Annotated[
    list[str] | None, _option("COLUMN", "The column of times. Repeat it for a date and a time of day.")
]
TimeFormat = Annotated[
    str | None, _option("FORMAT", "Such as '%d.%m.%Y %H:%M'; or s, ms, us, ns or excel for numbers.")
]
DateOrder = Annotated[str | None, _option("dmy|mdy|ymd", "How to read 01/02/03, where no row settles it.")]
InputTz = Annotated[str | None, _option("ZONE", "The zone of times that name none, if it is not --tz.")]
Missing = Annotated[
    list[str] | None, _option("VALUE", "A marker for no value, as in --missing=-200. Repeatable.")
]
Decimal = Annotated[str | None, _option("point|comma", "How to read 1,234, where no row settles it.")]
Encoding = Annotated[str | None, _option("NAME", "For text that is not UTF-8, UTF-16 or Windows-1252.")]
Sheet = Annotated[str | None, _option("NAME", "Which of a workbook's sheets, or of a JSON object's tables.")]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Leaves out rows that cannot be read, and counts them.")
]


@app.command()
def summarize(
    context: typer.Context,
    files: Files,
    window: Window = None,
    compute: Compute = None,
    properties: Properties = None,
    tz: Tz = None,
    window_offset: WindowOffset = None,
    max_hold: MaxHold = None,
    meter: Meter = "total",
    form: Format = None,
    output: Output = None,
    plot: Plot = None,
    thing: Thing = None,
    thing_column: ThingColumn = None,
    time: Time = None,
    time_format: TimeFormat = None,
    date_order: DateOrder = None,
    input_tz: InputTz = None,
    missing: Missing = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    skip_bad_rows: SkipBadRows = False,
) -> None:
    """Print the average, minimum, maximum and count of files' values, window by window.

    Without --window it picks a round one that fills a screen.
    """
    import attrs

    from thinghistory.files.file_history import FileHistory
    from thinghistory.files.inputs import Inputs
    from thinghistory.files.results import Destination, terminal_report
    from thinghistory.files.summary import for_a_screen

    destination = Destination(form, output, plot, [Path(file) for file in files])
    asked = _parameters(context, aggregated=True)
    with (
        terminal_report() as report,
        Inputs([*files], _read_options(context), report, asked.properties) as inputs,
        FileHistory(inputs) as history,
    ):
        parameters = for_a_screen(history, asked) if window is None else asked
        if plot:
            history.extent()  # reading the files tells their zone
            destination.draw(history, attrs.evolve(asked, timezone=inputs.zone), report)
        destination.write(history.scan(parameters), report)


@app.command("import")
def import_(
    context: typer.Context,
    directory: Directory,
    files: Files,
    tz: Annotated[str | None, _option("ZONE", "The zone of times that name none. UTC by default.")] = None,
    history_limit: Annotated[
        int | None, _option("BYTES", "How large the history may grow. The directory remembers it.")
    ] = None,
    thing: Thing = None,
    thing_column: ThingColumn = None,
    time: Time = None,
    time_format: TimeFormat = None,
    date_order: DateOrder = None,
    input_tz: InputTz = None,
    missing: Missing = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    skip_bad_rows: SkipBadRows = False,
) -> None:
    """Add files' values to a recorder's history.

    Values that it already has are not added again, and a file that is refused adds none.
    """
    from thinghistory.files.importing import importing
    from thinghistory.files.results import terminal_report, write_text
    from thinghistory.recording.recorder import Recorder

    options = _read_options(context)
    if directory.is_file():
        raise InvalidValueError(f"{directory} is a file; name the recorder's directory first, then the files")
    with terminal_report() as report, Recorder(directory, history_limit=history_limit) as recorder:
        for each in importing(recorder, [*files], options, report):
            things = repr(each.things[0]) if len(each.things) == 1 else f"{len(each.things):,} things"
            known = f"; {each.known:,} were there already" if each.known else ""
            report.progress("", 1)
            write_text(f"{each.file}: added {each.added:,} values of {things}{known}\n")


@app.command()
def read(
    context: typer.Context,
    directory: Directory,
    things: Annotated[list[str] | None, _option("GLOB", "Only these things. Repeatable.")] = None,
    start: Annotated[
        str | None, _option("TIME", "From then on: 2024-05-01, 2024-05-01T10:00Z, or 2h for that long ago.")
    ] = None,
    end: Annotated[str | None, _option("TIME", "Until just before then.")] = None,
    window: Window = None,
    compute: Compute = None,
    properties: Properties = None,
    tz: Tz = None,
    window_offset: WindowOffset = None,
    max_hold: MaxHold = None,
    meter: Meter = "total",
    form: Format = None,
    output: Output = None,
    plot: Plot = None,
) -> None:
    """Print a recorder's history: the raw values, or with --window their aggregates.

    It works while a service is recording.
    """
    from thinghistory.files.extent import select
    from thinghistory.files.results import Destination, terminal_report
    from thinghistory.recording.recorder import Recorder

    destination = Destination(form, output, plot)
    parameters = _parameters(context, aggregated=window is not None)
    with terminal_report() as report, Recorder(directory, read_only=True) as recorder:
        selection = select(recorder, things or ["*"], start, end, parameters.timezone)
        destination.draw(selection, parameters, report)
        destination.write(selection.scan(parameters), report)


def _parameters(context: typer.Context, *, aggregated: bool) -> "HistoryParameters":
    from thinghistory.core.parameters import HistoryParameters
    from thinghistory.files.extent import USUAL_AGGREGATES

    given = context.params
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


def _read_options(context: typer.Context) -> "ReadOptions":
    import attrs

    from thinghistory.formats.options import ReadOptions

    return ReadOptions(**{name: context.params[name] for name in attrs.fields_dict(ReadOptions)})
