"""The update table: a queue of the keys of rows that were added, updated and deleted.

An event leaves the table only after its handler has returned, so each is handled at least once.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Self

import attrs
from sqlalchemy import (
    Column,
    Connection,
    DateTime,
    MetaData,
    String,
    Table,
    column,
    func,
    inspect,
    literal_column,
    select,
)
from sqlalchemy import table as table_clause
from sqlalchemy.sql.elements import quoted_name
from sqlalchemy.sql.expression import TableClause

from thinghistory.core import checks
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief, suggestion
from thinghistory.store import documents
from thinghistory.store.databases.database import PAGE, Database, Sql, quote
from thinghistory.store.databases.urls import Location, open_database, parse_url
from thinghistory.store.records import event_id, number_for
from thinghistory.store.schema import Int, events, histories, short_enough

_COLUMNS = ("id", "event_type", "item_key", "timestamp")


@attrs.frozen
class UpdateEvent:
    """`event_type` is "add", "update" or "delete". `timestamp` is None where the table holds no time."""

    id: int
    event_type: str
    item_key: str | None
    timestamp: datetime | None


class UpdateTable:
    """The update table `name` in the database at `url`, which need not hold a history store."""

    def __init__(self, url: Location, name: str) -> None:
        self.name = checked_table_name(name, "the update table's name")
        self.database = open_database(parse_url(url))

    def watch(self, table: str, key_column: str) -> None:
        """Creates the update table if need be, and triggers that report each change of `table` there."""
        with self.database.write() as connection:
            self.database.lock_schema(connection)
            inspector = inspect(connection)
            table = _spelling(table, inspector.get_table_names(), f"{self.database.name} has no table")
            names = [each["name"] for each in inspector.get_columns(table)]
            key = _spelling(key_column, names, f"{table} has no column")
            target = ensure(self.database, connection, self.name).name
            if table == target:
                raise InvalidValueError(f"the update table {target} cannot watch itself")
            name = f"th_watch_{number_for(repr((table, target))):x}"
            for statement in self.database.trigger_ddl(name, quote(table), quote(key), quote(target)):
                connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def process(self, handler: Callable[[list[UpdateEvent]], object], *, batch_size: int = 1000) -> int:
        """Hands over the events that are there now, in id order, removes them, and returns their count."""
        if not callable(handler):
            raise InvalidTypeError(f"handler must be a function, not {brief(handler)}")
        batch_size = checks.integer(batch_size, "batch_size", 1, 30_000)
        with self.database.read() as connection:
            names = inspect(connection).get_table_names()
            name = _spelling(self.name, names, f"{self.database.name} has no update table")
            _check_shape(connection, name)
            queue = table_clause(quoted_name(name, True), *map(column, _COLUMNS))
            last = connection.execute(select(func.max(queue.c.id))).scalar()
        count = 0
        while last is not None and (found := self._page(queue, last, batch_size)):
            ids = [event.id for event in found]
            checks.finished(handler(found), "handler")
            # Not "up to the last id": PostgreSQL may have committed a lower one since.
            with self.database.write() as connection:
                connection.execute(queue.delete().where(queue.c.id.in_(ids)))
            count += len(ids)
        return count

    def _page(self, queue: TableClause, last: int, size: int) -> list[UpdateEvent]:
        with self.database.read() as connection:
            rows = connection.execute(
                select(queue).where(queue.c.id <= last).order_by(queue.c.id).limit(size)
            )
            return [
                UpdateEvent(id, kind, None if key is None else str(key), _time(stamp))
                for id, kind, key, stamp in rows
            ]

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def checked_table_name(name: object, path: str) -> str:
    name = checks.text(name, path)
    if documents.storable(name) != name or not name.isprintable():
        raise InvalidValueError(f"{path} must be printable text, not {brief(name)}")
    if name.lower().startswith(("th_", "dh_", "sqlite_")) or name.lower() in ("audit_log", "thing_history"):
        raise InvalidValueError(f"{path} cannot be {name!r}: the store uses such names for its own tables")
    return short_enough(name, path)


def _find(name: str, known: list[str]) -> str | None:
    """Finds a name in any case: SQLite ignores case, and PostgreSQL lowers an unquoted name."""
    return name if name in known else next((each for each in known if each.lower() == name.lower()), None)


def _spelling(name: object, known: list[str], complaint: str) -> str:
    found = _find(checks.text(name, "a name"), known)
    if found is None:
        hint = suggestion(str(name), known)
        raise InvalidValueError(f"{complaint} {name!r}{hint}")
    return found


def _time(stamp: Any) -> datetime | None:
    try:
        time = stamp if isinstance(stamp, datetime) else datetime.fromisoformat(stamp)
    except TypeError, ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def ensure(database: Database, connection: Connection, name: str) -> Table:
    """Returns the update table, created if it is missing."""
    found = _find(name, inspect(connection).get_table_names())
    table = Table(
        found or name,
        MetaData(),
        Column("id", Int, primary_key=True),
        Column("event_type", String),
        Column("item_key", String),
        Column("timestamp", DateTime(timezone=True), server_default=func.current_timestamp()),
        quote=True,
        sqlite_autoincrement=True,
    )
    if found is None:
        database.lock_schema(connection)
        table.create(connection, checkfirst=True)
    _check_shape(connection, table.name)
    return table


def _check_shape(connection: Connection, name: str) -> None:
    nothing: Any = select(literal_column("*")).select_from(table_clause(quoted_name(name, True))).limit(0)
    with connection.execute(nothing) as result:
        present = {key.lower() for key in result.keys()}  # noqa: SIM118
    for needed in _COLUMNS:
        if needed not in present:
            raise InvalidValueError(f"{name} is not an update table: it has no column {needed}")


def report(database: Database, connection: Connection, which: Sql, *, removed: bool = False) -> None:
    """Reports events that were just written, or are about to go, to their histories' update tables."""
    place = (histories.c.public_id, events.c.time_ns, events.c.rank, events.c.source)
    query = (
        select(histories.c.update_table, events.c.born, *place)
        .join_from(events, histories, events.c.hid == histories.c.id)
        .where(which, histories.c.update_table.is_not(None))
        .order_by(events.c.id)
    )
    tables: dict[str, Table] = {}
    for page in connection.execute(query.execution_options(yield_per=PAGE)).partitions():
        for name in {row[0] for row in page}:
            if name not in tables:
                tables[name] = ensure(database, connection, name)
            rows = [
                ("delete" if removed else "add" if born is None else "update", event_id(*where))
                for its_table, born, *where in page
                if its_table == name
            ]
            database.insert(connection, tables[name], ("event_type", "item_key"), rows)
