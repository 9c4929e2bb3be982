"""Keeps a fault that repeats from flooding the service's log, and so from filling or wearing out a disk."""

import logging
import re
import time
from collections import Counter
from collections.abc import Callable

from thinghistory.forwarding.playback.playback import trace

MOST_ALIKE = 10
PERIOD = 3600.0  # seconds


class LogLimit(logging.Filter):
    """Lines are alike if only their numbers differ. A playback's trace is never left out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock, self._since = clock, clock()
        self._counts: Counter[str] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == trace.name:
            return True
        if (now := self._clock()) >= self._since + PERIOD:
            self._counts, self._since = Counter(), now
        try:
            text = record.getMessage()
        except Exception:  # the handler reports a wrong format, and spares the caller
            return True
        kind = re.sub(r"[0-9]+", "", text[:300])
        self._counts[kind] = count = self._counts[kind] + 1
        if count == MOST_ALIKE:
            record.msg, record.args = f"{text.rstrip()} (more like this are left out for up to an hour)", ()
        return count <= MOST_ALIKE
