"""Reports notes and progress of work on files: to the log, or to a terminal's standard error."""

import logging
import math
import sys
import time
from typing import TYPE_CHECKING, Self

from thinghistory.core.messages import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_SECONDS = 0.7


class Report:
    """Logs the notes, and shows no progress."""

    def note(self, text: str) -> None:
        logging.getLogger("thinghistory").warning(text)

    def progress(self, work: str, done: float | None) -> None:
        """Reports that the share `done` of `work` is done; None if that is not known."""


class TerminalReport(Report):
    """A bar shows only on a terminal, once the work has taken a while, and until the context is left."""

    def __init__(self) -> None:
        self._from = time.monotonic() + _PATIENCE_SECONDS if sys.stderr.isatty() else math.inf
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide_bar()

    def note(self, text: str) -> None:
        self.hide_bar()
        print(f"note: {printable(text)}", file=sys.stderr)

    def progress(self, work: str, done: float | None) -> None:
        if time.monotonic() > self._from:
            bar = self._bar = self._bar or _started_bar(total=None if done is None else 1)
            bar.update(bar.task_ids[0], description=printable(work), completed=done)

    def hide_bar(self) -> None:
        if bar := self._bar:
            self._bar = None
            bar.stop()


def _started_bar(total: float | None) -> Progress:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:])
    bar = Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
