"""Puts rows into a recorder of their own, from which they can be read whole and in order of time."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from thinghistory.core.ingest.rows import Rows
from thinghistory.formats.source import temporary_directory
from thinghistory.recording.clock import ManualClock
from thinghistory.recording.recorder import Recorder

CELLS_IN_MEMORY = 8_000_000
_NO_LIMIT = 1 << 62


def still_recorder(directory: Path | None, history_limit: int) -> Recorder:
    """Opens a recorder whose clock stays at the present, so that no window closes by itself."""
    return Recorder(directory, clock=ManualClock(time.time()), history_limit=history_limit)


def count_cells(rows: Rows) -> int:
    return np.size(rows.times) * (len(rows.columns) + 2)


@contextmanager
def stage(tables: Iterator[Rows], *, on_disk: bool = False) -> Iterator[Recorder]:
    """Records the tables in a temporary recorder: in memory if they are small, and else on disk."""
    first, cells = deque[Rows](), 0
    while not on_disk and (rows := next(tables, None)):
        first.append(rows)
        cells += count_cells(rows)
        on_disk = cells > CELLS_IN_MEMORY
    with ExitStack() as cleanup:
        directory = temporary_directory(cleanup) if on_disk else None
        recorder = cleanup.enter_context(still_recorder(directory, _NO_LIMIT))
        while first:
            recorder.extend(first.popleft())
        for rows in tables:
            recorder.extend(rows)
        yield recorder
