"""What the commands show: results on standard output or in a file, notes and progress on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import attrs

from thinghistory.core.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.files import plotting
from thinghistory.files.extent import History
from thinghistory.files.report import Report
from thinghistory.formats import display, writing

if TYPE_CHECKING:
    from rich.progress import Progress

_FORMATS = ("table", "csv", "jsonl", "parquet")
_PATIENCE_SECONDS = 0.7


@attrs.frozen
class Destination:
    """Checks at once what would otherwise fail after the work. `inputs` are never written over."""

    _format: str | None
    _output: Path | None
    _plot: Path | None
    _inputs: Sequence[Path] = ()

    def __attrs_post_init__(self) -> None:
        if self.format not in _FORMATS:
            raise InvalidValueError(f"--format must be table, csv, jsonl or parquet, not {self.format!r}")
        if self._plot:
            plotting.check_target(self._plot)
        if self._output is None:
            if self.format == "parquet" and sys.stdout.isatty():
                raise InvalidValueError("Parquet is not for a terminal; give --output FILE")
        elif not self._output.parent.is_dir():
            raise InvalidValueError(f"--output: there is no directory {str(self._output.parent)!r}")
        elif self._output.exists() and any(
            each.exists() and each.samefile(self._output) for each in self._inputs
        ):
            raise InvalidValueError(f"--output would write over {self._output}, which is to be read")

    @property
    def format(self) -> str:
        if self._format or not self._output:
            return self._format or "table"
        ending = self._output.suffix.lower()[1:]
        if ending not in (*_FORMATS, "txt"):
            raise InvalidValueError(
                f"{self._output} does not end in .csv, .jsonl, .parquet or .txt; give --format"
            )
        return ending.replace("txt", "table")

    def draw(self, history: History, parameters: HistoryParameters, report: Report) -> None:
        if self._plot:
            plotting.save(plotting.figure(history, parameters, report.note), self._plot)

    def write(self, batches: Iterable[HistoryBatch], report: Report) -> None:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(self._output.open("wb")) if self._output else sys.stdout.buffer
            self._write(_watched(batches, report, not file.isatty()), file)
            file.flush()

    def _write(self, batches: Iterable[HistoryBatch], file: IO[bytes]) -> None:
        if self.format == "parquet":
            writing.write_parquet(batches, file)
            return
        texts = {
            "table": display.tables(batches),
            "csv": writing.csv_pieces(batches),
            "jsonl": (
                batch[at : at + 10_000].to_json_lines()
                for batch in batches
                for at in range(0, len(batch), 10_000)
            ),
        }[self.format]
        for text in texts:
            if file is sys.stdout.buffer and (file.isatty() or self.format == "table"):
                write_text(text)
            else:
                file.write(text.encode())


def write_text(text: str) -> None:
    """Prints text for a person, in the terminal's encoding and without control codes."""
    sys.stdout.buffer.write(display.printable(text, "\n").encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def _watched(batches: Iterable[HistoryBatch], report: Report, with_bar: bool) -> Iterator[HistoryBatch]:
    """Shows how many entries have passed, and notes if there is none."""
    count = 0
    report.progress("", 1)
    for batch in batches:
        count += len(batch)
        if with_bar:
            report.progress(f"writing {count:,} entries", -1)
        yield batch
    report.progress("", 1)
    if not count:
        report.note("no value matches")


@contextmanager
def terminal_report() -> Iterator[Report]:
    """A bar shows only on a terminal, and only once the work has taken a while."""
    bar = _Bar()
    try:
        yield Report(bar.note, bar.show)
    finally:
        bar.hide()


class _Bar:
    def __init__(self) -> None:
        self._from = time.monotonic() + _PATIENCE_SECONDS if sys.stderr.isatty() else float("inf")
        self._progress: Progress | None = None

    def note(self, text: str) -> None:
        self.hide()
        print(f"note: {display.printable(text)}", file=sys.stderr)

    def show(self, work: str, done: float) -> None:
        """No `work` hides the bar, and a negative share is an unknown one."""
        if not work:
            self.hide()
        elif time.monotonic() > self._from:
            progress = self._progress or self._start(done)
            progress.update(progress.task_ids[0], description=display.printable(work), completed=max(done, 0))

    def _start(self, done: float) -> "Progress":
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            *progress.Progress.get_default_columns()[1:],
        )
        self._progress = progress.Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._progress.add_task("", total=1 if done >= 0 else None)
        self._progress.start()
        return self._progress

    def hide(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None
