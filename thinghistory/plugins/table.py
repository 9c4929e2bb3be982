"""The `table` plug-in: each row of a SQL table is a thing, and an update table says which have changed.

An event leaves the update table only once its row is synced in the recorder.
"""

from collections.abc import Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from threading import Event
from typing import Any

from sqlalchemy import bindparam, text
from sqlalchemy.types import NullType

from thinghistory.core.errors import InputError, InvalidValueError, StorageError
from thinghistory.formats.numbers.integers import whole_or_text
from thinghistory.plugins.plugin import Plugin
from thinghistory.plugins.settings import Settings
from thinghistory.recording.recorder import Recorder
from thinghistory.recording.thing import Thing
from thinghistory.store.update_table import UpdateEvent, UpdateTable


class TablePlugin(Plugin):
    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        super().__init__(recorder, settings)
        needed = "url", "update_table_name", "primary_id_column", "single_item_sql"
        settings.only(*needed, "watch", "prefix", "interval")
        self._url, self._queue, self._key, sql = map(settings.text, needed)
        self._watched, self._prefix = settings.text("watch", None), settings.text("prefix", "")
        self._interval = settings.seconds("interval", "1s")
        if set(text(sql).compile().params) != {"key"}:
            raise InvalidValueError(f"{settings.where('single_item_sql')} must have one parameter, :key")
        # With no type of its own, the key takes that of the column which it is compared with.
        self._query = text(sql).bindparams(bindparam("key", type_=NullType()))
        with settings.blaming("url"):
            UpdateTable(self._url, self._queue).close()
        self._status: dict[str, Any] = {"ready": False, "rows": 0, "bad": 0, "last_bad": None}
        self._recorded: dict[UpdateEvent, str] = {}  # and perhaps not removed yet, with the row's values

    def status(self) -> dict[str, Any]:
        return self._status

    def run(self, stop: Event) -> None:
        self._status["ready"] = False
        with UpdateTable(self._url, self._queue) as queue:
            if self._watched:
                queue.watch(self._watched, self._key)
            while not stop.is_set():
                queue.process(lambda events: self._handle(queue, events))
                self._recorded, self._status["ready"] = {}, True
                stop.wait(self._interval)

    def _handle(self, queue: UpdateTable, events: list[UpdateEvent]) -> None:
        """Records each event's row once, even if the database cannot remove the events."""
        self._recorded = {event: self._recorded[event] for event in events if event in self._recorded}
        rows = [(event, values) for event in events if (values := self._values(queue, event))]
        updates = [(event, values) for event, values in rows if self._recorded.get(event) != repr(values)]
        deleted = {event.item_key for event, _ in updates if self._was_deleted(event)}
        for event, values in updates:
            row = repr(values)
            if event.item_key in deleted:
                values.setdefault("deleted", False)
            (deleted.add if values.get("deleted") else deleted.discard)(event.item_key)
            try:
                self._thing(event).update(values)
                self._status["rows"] += 1
            except InputError as error:
                self._bad(event, str(error))
            self._recorded[event] = row
        self.recorder.sync()

    def _values(self, queue: UpdateTable, event: UpdateEvent) -> dict[str, Any]:
        """Returns the values of an event's row, or none if the row is gone: its delete comes later."""
        kind = str(event.event_type).lower()
        if event.item_key is None or kind not in ("add", "update", "delete"):
            self._bad(event, "it needs an item_key, and the type add, update or delete")
            return {}
        if kind == "delete":
            return {"deleted": True}
        try:
            with queue.database.read() as connection:
                row = connection.execute(self._query, {"key": event.item_key}).first()
        except StorageError as error:
            if "$1" not in (getattr(getattr(error.__cause__, "diag", None), "context", None) or ""):
                raise
            self._bad(event, "its item_key does not have the key's type")  # and would hold up all the rest
            return {}
        return _by_name(row._fields, row) if row else {}

    def _thing(self, event: UpdateEvent) -> Thing:
        return self.recorder.thing(f"{self._prefix}{event.item_key}")

    def _was_deleted(self, event: UpdateEvent) -> bool:
        try:
            return self._thing(event).get("deleted") is True
        except InvalidValueError:  # no thing can have that name, which the update reports
            return False

    def _bad(self, event: UpdateEvent, cause: str) -> None:
        self._status |= {"bad": self._status["bad"] + 1, "last_bad": f"the event {event.id}: {cause}"}


def _by_name(names: Iterable[str], row: Iterable[Any]) -> dict[str, Any]:
    """Returns a row's values by column. A join may give its key twice, which does no harm."""
    values: dict[str, Any] = {}
    for name, value in zip(names, map(_plain, row), strict=True):
        if repr(values.setdefault(name, value)) != repr(value):
            raise InvalidValueError(f"single_item_sql gives two columns named {name!r}: rename one with AS")
    return values


def _plain(value: Any) -> Any:
    """Returns a SQL value as one that the recorder holds."""
    match value:
        case None | bool() | float() | str() | bytes():
            return value
        case int():
            return whole_or_text(str(value))
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case list():
            return [_plain(each) for each in value]
        case Decimal():
            return whole_or_text(str(value)) if value.as_tuple().exponent == 0 else float(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
    return str(value)
