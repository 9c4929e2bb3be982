"""The commands `summarize`, `import` and `read`. They load nothing heavy until they run."""

from pathlib import Path
from typing import Any

import click

from thinghistory.cli.file_options import (
    history_parameters,
    option,
    read_options,
    reading,
    repeatable,
    results,
    windows,
)
from thinghistory.core.errors import InvalidValueError

_files = click.argument("files", metavar="FILE...", nargs=-1, required=True)


@click.command()
@_files
@windows
@results
@reading
def summarize(files: tuple[str, ...], **given: Any) -> None:
    """Print the average, minimum, maximum and count of files' values, window by window.

    A FILE is CSV, JSON, JSON Lines, xlsx, Parquet or line protocol, gzipped or not; - is standard input.
    Without --window it picks a round one that fills a screen.
    """
    import attrs

    from thinghistory.files.file_history import FileHistory
    from thinghistory.files.report import TerminalReport
    from thinghistory.files.results import Output
    from thinghistory.files.summary import for_a_screen, inputs_for

    destination = Output(
        given["form"], given["output"], given["plot"], given["wide"], [Path(file) for file in files]
    )
    asked = history_parameters(given, aggregated=True)
    with (
        TerminalReport() as report,
        inputs_for([*files], read_options(given), report, asked) as inputs,
        FileHistory(inputs) as history,
    ):
        parameters = for_a_screen(history, asked) if given["window"] is None else asked
        if given["plot"]:
            history.extent()  # reading the files tells their zone
            destination.draw(history, attrs.evolve(asked, timezone=inputs.zone), report)
        destination.write(history.scan(parameters), report)


@click.command("import")
@click.argument("directory", type=Path)
@_files
@option("--tz", "ZONE", "The zone of times that name none. UTC by default.")
@option("--history-limit", "BYTES", "How large the history may grow. The directory remembers it.", type=int)
@reading
def import_(directory: Path, files: tuple[str, ...], history_limit: int | None, **given: Any) -> None:
    """Add files' values to a recorder's history.

    It reads the same files as summarize.
    Values that it already has are not added again, and a file that is refused adds none.
    """
    from thinghistory.files.importing import importing
    from thinghistory.files.report import TerminalReport
    from thinghistory.files.results import write_text
    from thinghistory.recording.recorder import Recorder

    options = read_options(given)
    if directory.is_file():
        raise InvalidValueError(f"{directory} is a file; name the recorder's directory first, then the files")
    with TerminalReport() as report, Recorder(directory, history_limit=history_limit) as recorder:
        for each in importing(recorder, [*files], options, report):
            things = repr(each.things[0]) if len(each.things) == 1 else f"{len(each.things):,} things"
            known = f"; {each.known:,} were there already" if each.known else ""
            report.hide_bar()
            write_text(f"{each.file}: added {each.added:,} values of {things}{known}\n")


@click.command()
@click.argument("directory", type=Path)
@repeatable("--things", "GLOB", "Only these things. Repeatable.")
@option("--start", "TIME", "From then on: 2024-05-01, 2024-05-01T10:00Z, or 2h for that long ago.")
@option("--end", "TIME", "Until just before then.")
@option("--at", "TIME", "In place of the history, each thing's values as of then.")
@windows
@results
def read(directory: Path, things: tuple[str, ...], start: str | None, end: str | None, **given: Any) -> None:
    """Print a recorder's history: the raw values, or with --window their aggregates.

    It works while a service is recording.
    """
    from thinghistory.files.report import TerminalReport
    from thinghistory.files.results import Output
    from thinghistory.files.selection import moment, select
    from thinghistory.recording.recorder import Recorder

    destination = Output(given["form"], given["output"], given["plot"], given["wide"])
    parameters = history_parameters(given, aggregated=given["window"] is not None)
    at = moment(given["at"], "--at", parameters.timezone)
    if at and (start or end or any(given[name] for name in ("window", "compute", "properties", "plot"))):
        raise InvalidValueError(
            "--at gives all values at one time: leave out ranges, windows, properties and plots"
        )
    with TerminalReport() as report, Recorder(directory, read_only=True) as recorder:
        selection = select(recorder, [*things] or ["*"], start, end, parameters.timezone)
        destination.draw(selection, parameters, report)
        destination.write(selection.at(at, parameters) if at else selection.scan(parameters), report)
