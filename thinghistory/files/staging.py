"""Puts rows into a recorder of their own, from which they can be read whole and in order of time."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from thinghistory.core.rows import Rows
from thinghistory.formats.source import temporary_directory
from thinghistory.recording.clock import ManualClock
from thinghistory.recording.recorder import Recorder

CELLS_IN_MEMORY = 8_000_000
_NO_LIMIT = 1 << 62


def count_cells(rows: Rows) -> int:
    return np.size(rows.times) * (len(rows.columns) + 2)


@contextmanager
def stage(tables: Iterator[Rows], *, on_disk: bool = False) -> Iterator[Recorder]:
    """Small files stay in memory. Others go to a temporary directory, so that memory stays flat."""
    first, cells = deque[Rows](), 0
    while not on_disk and (rows := next(tables, None)):
        first.append(rows)
        cells += count_cells(rows)
        on_disk = cells > CELLS_IN_MEMORY
    with ExitStack() as cleanup:
        directory = temporary_directory(cleanup) if on_disk else None
        recorder = cleanup.enter_context(Recorder(directory, clock=ManualClock(0), history_limit=_NO_LIMIT))
        while first:
            recorder.extend(first.popleft())
        for rows in tables:
            recorder.extend(rows)
        yield recorder
