"""Where the notes and the progress of work on files go."""

import logging
from collections.abc import Callable

import attrs


@attrs.frozen
class Report:
    """`progress` gets what is being done and the share of it that is done. Notes go to the log by default."""

    note: Callable[[str], None] = logging.getLogger("thinghistory").warning
    progress: Callable[[str, float], None] = lambda work, done: None
