"""The SQL store: histories, filters, the mirror, replicas, digests and the update table.

Names load on first use, so that a recorder without a store imports no SQL library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thinghistory.store.history_store import HistoryStore
    from thinghistory.store.records import Event, History
    from thinghistory.store.update_table import UpdateEvent, UpdateTable

__all__ = ["Event", "History", "HistoryStore", "UpdateEvent", "UpdateTable"]

_MODULES = {
    "Event": "records",
    "History": "records",
    "HistoryStore": "history_store",
    "UpdateEvent": "update_table",
    "UpdateTable": "update_table",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
