"""The store's tables and their version. A store of a newer version is refused untouched."""

import logging
import secrets
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    inspect,
    select,
    text,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateTable
from sqlalchemy.types import UserDefinedType

from thinghistory.core.errors import InvalidValueError, StorageError
from thinghistory.store.databases.database import Database

LONGEST_NAME = 63
VERSION = 1


class Moment(UserDefinedType[Any]):
    """A time, given as `moments.moment` writes it. SQLite keeps that text."""

    cache_ok = True


class Document(UserDefinedType[Any]):
    """JSON, given as text."""

    cache_ok = True


compiles(Moment)(lambda *_, **__: "TEXT")
compiles(Moment, "postgresql")(lambda *_, **__: "TIMESTAMP WITH TIME ZONE")
compiles(Document)(lambda *_, **__: "TEXT")
compiles(Document, "postgresql")(lambda *_, **__: "JSONB")

Int = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData()

store = Table(
    "th_store",
    metadata,
    Column("version", Integer, nullable=False),
    Column("id", Text, nullable=False),
)

histories = Table(
    "th_histories",
    metadata,
    Column("id", Int, primary_key=True),
    Column("public_id", Text, nullable=False, unique=True),  # a hash of the labels: the same in each store
    Column("sealed", Boolean, nullable=False, server_default=text("false")),
    Column("created", Int, nullable=False),  # epoch milliseconds, as is the next
    Column("lastupdated", Int, nullable=False),
    Column("born", Int, nullable=False),  # the change that made it
    Column("change", Int, nullable=False, index=True),  # its latest change, its events' included
    Column("restated", Int, nullable=False),  # the latest change to the history itself
    Column("held", Int, nullable=False, server_default=text("0")),  # how many events it has
    Column("availability", Int, nullable=False, server_default=text("1")),  # the highest of its events
    Column("max_count", Int),
    Column("max_age", Int),  # nanoseconds
    Column("due", Int),  # when one of those two limits next removes an event
    Column("consumer", Text),  # this and the next nine belong to the mirror
    Column("thing", Text),
    Column("node", Text),
    Column("source", Int),  # the registration that writes it now
    Column("inherited", Int),  # the latest time that earlier registrations wrote
    Column("seeded", Int),  # the sequence number up to which it was given the available history
    Column("written", Int),  # the sequence number up to which it has written, if events are ever removed
    Column("gone", Int),  # the latest time of an event that a limit has removed
    Column("copies", Int),  # the availability that it gives its events
    Column("update_table", Text),
    Column("labels", Document, nullable=False),
    Column("subject", Document, nullable=False),
    Column("exact", LargeBinary, nullable=False),  # the labels and the subject, in msgpack
    sqlite_autoincrement=True,
)

events = Table(
    "th_events",
    metadata,
    Column("id", Int, primary_key=True, autoincrement=False),  # its latest change: a revision has a new id
    Column("hid", Int, nullable=False),
    Column("time", Moment, nullable=False),  # to the microsecond
    Column("rank", Int, nullable=False),  # see `moments.rank`
    Column("source", Int, nullable=False),  # a window's length, or a random number for the writer
    Column("time_ns", Int, nullable=False),
    Column("span", Int, nullable=False, server_default=text("0")),  # a window's length
    Column("born", Int),  # the first id of an event that has been revised
    Column("expires", Int),
    Column("priority", Int, nullable=False, server_default=text("0")),
    Column("availability", Int, nullable=False, server_default=text("1")),
    Column("node", Text, nullable=False),
    Column("body", Document, nullable=False),
    Column("exact", LargeBinary),  # the values in msgpack, where JSON would alter them
    Index("th_events_place", "hid", "time", "rank", "source", unique=True),
)


def _index_where_set(column: Column[Any]) -> None:
    where = column.is_not(None)
    Index(f"{column.table.name}_{column.name}", column, sqlite_where=where, postgresql_where=where)


for _column in (events.c.expires, histories.c.due, histories.c.thing, histories.c.consumer):
    _index_where_set(_column)

deletions = Table(
    "th_deletions",
    metadata,
    Column("public_id", Text, primary_key=True),
    Column("change", Int, nullable=False, index=True),
    Column("availability", Int, nullable=False),
    Column("consumer", Text),
)

cursors = Table(
    "th_cursors",
    metadata,
    Column("peer", Text, primary_key=True),
    Column("position", Text, nullable=False),
)

digests = Table(
    "th_digests",
    metadata,
    Column("key", Text, primary_key=True),  # the name in lower case
    Column("definition", Text, nullable=False),
    Column("mark", Int, nullable=False),  # the change up to which it has digested
    Column("started", Int),
    Column("finished", Int),
)

audit_log = Table(
    "audit_log",
    metadata,
    Column("id", Int, primary_key=True),
    Column("time", Moment, nullable=False),
    Column("node", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("details", Text, nullable=False),
    sqlite_autoincrement=True,
)

# The order of a history's events.
ORDER = (events.c.time, events.c.rank, events.c.source)

# Each connection's own list of the events or histories in hand.
chosen = Table(
    "th_chosen",
    MetaData(),
    Column("id", Int, primary_key=True, autoincrement=False),
    prefixes=["TEMPORARY"],
)


def refill(database: Database, connection: Connection, table: Table, rows: Any) -> None:
    """Makes `rows` the content of a temporary table."""
    connection.execute(CreateTable(table, if_not_exists=True))
    # PostgreSQL never vacuums a temporary table.
    empty = "DELETE FROM" if connection.dialect.name == "sqlite" else "TRUNCATE"
    connection.exec_driver_sql(f"{empty} {table.name}")
    database.insert(connection, table, table.c.keys(), rows)


def prepare(database: Database) -> str:
    """Checks the store's version, or creates the store in a database that has none. Gives its id."""
    with database.read() as connection:
        found = _identify(database, connection)
        outdated = found and not database.read_only and _view_is_outdated(connection)
    if outdated:
        _renew_view(database)
    if found:
        return found
    if database.read_only:
        raise StorageError(f"{database.name} holds no history store")
    database.adopt()
    with database.write() as connection:
        database.lock_schema(connection)
        return _identify(database, connection) or _create(database, connection)


def _view_is_outdated(connection: Connection) -> bool:
    tables = inspect(connection)
    return tables.has_table("thing_history") and all(
        column["name"] != "partial" for column in tables.get_columns("thing_history")
    )


def _renew_view(database: Database) -> None:
    """Adds the view's newer columns. The tables stay as they are, so earlier releases can go on writing."""
    try:
        with database.write() as connection:
            database.lock_schema(connection)
            for statement in database.view_ddl():
                connection.exec_driver_sql(statement)
    except StorageError as error:  # as for a role that may write to a shared store, but does not own it
        logging.getLogger("thinghistory").warning("the view thing_history keeps its old columns: %s", error)


def _identify(database: Database, connection: Connection) -> str | None:
    if not inspect(connection).has_table(store.name):
        return None
    version = connection.execute(select(store.c.version)).scalar_one()
    if version > VERSION:
        raise StorageError(
            f"{database.name} has store version {version}, and this release reads up to {VERSION}:"
            " upgrade thinghistory"
        )
    return str(connection.execute(select(store.c.id)).scalar_one())


def _create(database: Database, connection: Connection) -> str:
    metadata.create_all(connection, checkfirst=False)
    for statement in *database.store_ddl(), *database.view_ddl():
        connection.exec_driver_sql(statement)
    store_id = secrets.token_hex(16)
    connection.execute(store.insert().values(version=VERSION, id=store_id))
    return store_id


def short_enough(name: str, path: str) -> str:
    """Refuses a name that PostgreSQL would cut, since two names could then become one."""
    if len(name.encode()) > LONGEST_NAME:
        raise InvalidValueError(
            f"{path} gives the SQL name {name!r}, which is longer than PostgreSQL's {LONGEST_NAME} bytes"
        )
    return name
