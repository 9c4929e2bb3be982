"""The `table` plug-in: each row of a SQL table is a thing, and an update table says which have changed.

An event leaves the update table only once its row is synced in the recorder.
"""

from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from threading import Event
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, bindparam, text
from sqlalchemy.types import NullType

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.hints import nearest
from thinghistory.plugins.plugin import Plugin
from thinghistory.plugins.settings import Settings
from thinghistory.store.update_table import UpdateEvent, UpdateTable

if TYPE_CHECKING:
    from thinghistory import Recorder


class Table(Plugin):
    def __init__(self, recorder: "Recorder", settings: Settings) -> None:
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

    def status(self) -> dict[str, Any]:
        return self._status

    def run(self, stop: Event) -> None:
        self._status["ready"] = False
        with UpdateTable(self._url, self._queue) as queue:
            if self._watched:
                queue.watch(self._watched, self._key)
            while not stop.is_set():
                queue.process(lambda events: self._handle(queue, events))
                self._status["ready"] = True
                stop.wait(self._interval)

    def _handle(self, queue: UpdateTable, events: list[UpdateEvent]) -> None:
        with queue.database.read() as connection:
            updates = list(self._updates(connection, events))
        for key, values in updates:
            try:
                self._record(key, values)
                self._status["rows"] += 1
            except (InvalidValueError, InvalidTypeError) as error:
                self._bad(f"the row {key!r:.60}: {error}")
        self.recorder.sync()

    def _updates(
        self, connection: Connection, events: list[UpdateEvent]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """A row that is gone by now gives nothing: its delete is further on in the table."""
        for event in events:
            kind = str(event.event_type).lower()
            if event.item_key is None or kind not in ("add", "update", "delete"):
                self._bad(f"the event {event.id} needs an item_key, and the type add, update or delete")
            elif kind == "delete":
                yield event.item_key, {"deleted": True}
            elif row := connection.execute(self._query, {"key": event.item_key}).mappings().first():
                yield event.item_key, self._values(dict(row))

    def _values(self, row: Mapping[str, Any]) -> dict[str, Any]:
        if self._key.lower() not in map(str.lower, row):
            raise InvalidValueError(
                f"single_item_sql gives no column {self._key!r}: did you mean {nearest(self._key, row)!r}?"
            )
        return {name: _plain(value) for name, value in row.items()}

    def _record(self, key: str, values: dict[str, Any]) -> None:
        thing = self.recorder.thing(self._prefix + key)
        if "deleted" not in values and thing.get("deleted") is True:
            values["deleted"] = False
        thing.update(values)

    def _bad(self, cause: str) -> None:
        self._status |= {"bad": self._status["bad"] + 1, "last_bad": cause}


def _plain(value: Any) -> Any:
    """A SQL value as one that the recorder holds."""
    match value:
        case None | int() | float() | str() | bytes() | dict():
            return value
        case list():
            return [_plain(each) for each in value]
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 and abs(value) < 2**63 else float(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
    return str(value)
