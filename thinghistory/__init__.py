"""Records the property history of things: windows, at-least-once consumers and a SQL mirror."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thinghistory.core.errors import (
    ClosedError,
    DrainTimeoutError,
    InvalidTypeError,
    InvalidValueError,
    MissingExtraError,
    StorageError,
    ThingHistoryError,
    UnknownTokenError,
)

if TYPE_CHECKING:
    from thinghistory.core.entries.batch import HistoryBatch, HistoryEntry
    from thinghistory.core.ingest.rows import Rows
    from thinghistory.core.parameters import HistoryParameters, HistoryStoreParameters
    from thinghistory.disk.inspection import backup, verify
    from thinghistory.files.importing import import_files
    from thinghistory.files.summary import summarize
    from thinghistory.recording.clock import ManualClock
    from thinghistory.recording.consumer import Consumer
    from thinghistory.recording.recorder import Recorder
    from thinghistory.recording.thing import Thing

# Each is imported when it is first used, so that the command line's help does not wait for numpy.
_HOMES = {
    "Consumer": "recording.consumer",
    "HistoryBatch": "core.entries.batch",
    "HistoryEntry": "core.entries.batch",
    "HistoryParameters": "core.parameters",
    "HistoryStoreParameters": "core.parameters",
    "ManualClock": "recording.clock",
    "Recorder": "recording.recorder",
    "Rows": "core.ingest.rows",
    "Thing": "recording.thing",
    "backup": "disk.inspection",
    "import_files": "files.importing",
    "summarize": "files.summary",
    "verify": "disk.inspection",
}

__all__ = [
    "ClosedError",
    "Consumer",
    "DrainTimeoutError",
    "HistoryBatch",
    "HistoryEntry",
    "HistoryParameters",
    "HistoryStoreParameters",
    "InvalidTypeError",
    "InvalidValueError",
    "ManualClock",
    "MissingExtraError",
    "Recorder",
    "Rows",
    "StorageError",
    "Thing",
    "ThingHistoryError",
    "UnknownTokenError",
    "backup",
    "import_files",
    "summarize",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"{__name__}.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
