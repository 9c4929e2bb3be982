"""The interface to SQLite and PostgreSQL, for the differences that SQLAlchemy does not hide.

Every change has a number, and an event's id is the number of its latest change. That is the change feed:
a reader keeps a mark, and `horizon` tells it how far it may move the mark without passing over a change
that is yet to be committed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import URL, ColumnElement, Connection, Select, Table
from sqlalchemy.exc import DBAPIError

from thinghistory.core.errors import StorageError
from thinghistory.store.moments import SERIAL_BITS

Sql = ColumnElement[Any]
Record = Any  # a row of a result; SQLAlchemy 2.0 and 2.1 spell its type differently

COMPARED_CHARACTERS = 127
MOST_RESERVED = 1 << 16
# The last columns of `thing_history`. Of windows, only a partial one has a serial number in its rank.
VIEW_FLAGS = (
    f"e.born IS NOT NULL AS revised, e.span > 0 AND (e.rank & {(1 << SERIAL_BITS) - 1}) <> 0 AS partial"
)
PAGE = 5000  # rows in hand at once


def fold(text: str) -> str:
    """Returns text as filters compare it."""
    return text[:COMPARED_CHARACTERS].upper()[:COMPARED_CHARACTERS]


class Field(ABC):
    """A field of a JSON document, by its exact name, or else by a dotted path."""

    @abstractmethod
    def json(self) -> Sql:
        """Returns SQL for its JSON text; NULL if it is missing."""

    @abstractmethod
    def number(self) -> Sql:
        """Returns SQL for its number, with bools as 0 and 1; NULL for anything else."""

    @abstractmethod
    def is_a(self, kind: str) -> Sql:
        """Returns SQL for whether it is a "string", "number", "boolean" or "null"; maybe NULL if missing."""

    @abstractmethod
    def operands(self, value: str | float) -> tuple[Sql, Sql]:
        """Returns the field and `value`, ready to be compared, given that they are of one kind."""


class Database(ABC):
    """A database's connections. Its driver's errors come out as `StorageError`, with no password."""

    driver_error: type[Exception]
    digest_batch: int  # how many events of a backlog a digest takes in one transaction

    def __init__(self, url: URL, read_only: bool) -> None:
        self.url = url
        self.read_only = read_only
        self.name = shown(url)
        self._closed = False

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Opens a transaction that sees one state of the database and cannot change it."""
        with self._guarded(), self._read() as connection:
            yield connection

    @contextmanager
    def write(self, *, snapshot: bool = False) -> Iterator[Connection]:
        """Opens a transaction that is on disk when it ends. With `snapshot` it sees no concurrent change."""
        if self.read_only:
            raise StorageError(f"{self.name} is open read-only")
        with self._guarded(), self._write(snapshot) as connection:
            yield connection

    def close(self) -> None:
        self._closed = True
        self._dispose()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        if self._closed:
            raise StorageError(f"{self.name} has been closed")
        try:
            yield
        except DBAPIError as error:
            raise StorageError(f"{self.name}: {str(error.orig).strip()}") from error.orig
        except self.driver_error as error:
            raise StorageError(f"{self.name}: {str(error).strip()}") from error

    @abstractmethod
    def _read(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def _write(self, snapshot: bool) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def _dispose(self) -> None: ...

    @abstractmethod
    def adopt(self) -> None:
        """Sets up a database that is about to hold a store."""

    @abstractmethod
    def store_ddl(self) -> list[str]:
        """Returns the statements that complete a new store: its counter of changes."""

    @abstractmethod
    def view_ddl(self) -> list[str]:
        """Returns the statements that create the view `thing_history`, or replace an earlier release's."""

    @abstractmethod
    def trigger_ddl(self, name: str, table: str, key: str, target: str) -> list[str]:
        """Returns the DDL of triggers that report `table`'s changes. All but `name` are quoted already."""

    @abstractmethod
    def lock_schema(self, connection: Connection) -> None:
        """Keeps others from creating tables until this transaction ends."""

    @abstractmethod
    def lock_digests(self, connection: Connection) -> None:
        """Keeps others from running or changing digests. It comes first in its transaction."""

    @abstractmethod
    def follow_indexes(self, connection: Connection) -> None:
        """Makes joins go from a temporary table along indexes, for the rest of this transaction."""

    @abstractmethod
    def reserve(self, connection: Connection, count: int = 1) -> int:
        """Reserves `count` successive change numbers, `MOST_RESERVED` at most, and returns the first."""

    @abstractmethod
    def horizon(self) -> int:
        """Returns a change number past all committed changes, below which none is still uncommitted."""

    @abstractmethod
    def insert(
        self,
        connection: Connection,
        table: Table,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
        conflict: str = "",
        shared: Sequence[Any] = (),
    ) -> int:
        """Inserts many rows at the driver's best speed, with an ON CONFLICT clause, and counts them.

        The first columns take the `shared` values in every row, and the others those of `rows`.
        """

    @abstractmethod
    def among(self, column: Sql, ids: Sequence[int] | Sequence[str]) -> Sql:
        """Returns an IN for thousands of numbers.

        They are one parameter, since binding each takes longer than finding its row.
        """

    @abstractmethod
    def field(self, document: Sql, key: str) -> Field: ...

    @abstractmethod
    def coordinate(self, point: str, axis: int) -> str:
        """Returns SQL for a coordinate of the GeoJSON text in a quoted column."""

    @abstractmethod
    def distinct(self, left: str, right: str) -> str:
        """Returns SQL for whether two values differ, NULL being a value."""


def pairs(connection: Connection, query: Select[Any]) -> list[tuple[Any, Any]]:
    """Returns the rows of a query with two columns."""
    rows: Sequence[Record] = connection.execute(query).all()
    return [(left, right) for left, right in rows]


def shown(url: URL) -> str:
    """Returns a database's name for messages."""
    if url.drivername == "sqlite":
        return url.database or "the store in memory"
    return url.difference_update_query(["password", "sslpassword"]).render_as_string(hide_password=True)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
