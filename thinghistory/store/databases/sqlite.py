"""SQLite, in a file or in memory. One connection does all the writing and checkpointing."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, chain
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, StaticPool, Table, case, create_engine, func, literal, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.pool import QueuePool

from thinghistory.core.errors import StorageError
from thinghistory.store.databases.database import VIEW_FLAGS, Database, Field, Sql, fold, quote

BUSY_SECONDS = 60
ROWS_A_STATEMENT = 128  # SQLite binds 32,766 values at most, and a digest has some 200 columns

_KINDS = {"string": ["text"], "number": ["integer", "real"], "boolean": ["true", "false"], "null": ["null"]}

# Bytes are spelled as in PostgreSQL. SQLite's own text for a float has 15 digits, which may be too few.
_KEY_TEXT = (
    "CASE WHEN typeof({0}) = 'blob' THEN '\\x' || lower(hex({0}))"
    " WHEN typeof({0}) = 'real' AND CAST({0} || '' AS REAL) <> {0} THEN printf('%!.17g', {0}) ELSE {0} END"
)

# CROSS JOIN fixes the order of the joins, so that a thing's hour is a range of the events' index.
_VIEW = """
CREATE VIEW thing_history AS
SELECT h.consumer, h.node, h.thing, e.time, v.key,
    CASE WHEN v.type IN ('integer', 'real', 'true', 'false') THEN v.value END AS number,
    CASE WHEN v.type IN ('text', 'array', 'object') THEN v.value
         WHEN v.type <> 'integer' OR v.value BETWEEN -9007199254740992 AND 9007199254740992 THEN NULL
         WHEN typeof(v.value) = 'integer' THEN CAST(v.value AS TEXT)
         ELSE e.body -> ('$."' || v.key || '"') END AS text,
    datetime((e.time_ns + e.span - {fraction}) / 1000000000, 'unixepoch')
        || iif({fraction} < 1000, '', printf('.%06d', {fraction} / 1000)) AS "end",
    {flags}
FROM th_histories AS h CROSS JOIN th_events AS e ON e.hid = h.id CROSS JOIN json_each(e.body) AS v
WHERE h.consumer IS NOT NULL
""".format(fraction="((e.time_ns + e.span) % 1000000000 + 1000000000) % 1000000000", flags=VIEW_FLAGS)


class SQLite(Database):
    driver_error = sqlite3.Error
    digest_batch = 250_000  # every writer waits for it

    def __init__(self, url: URL, read_only: bool) -> None:
        if sqlite3.sqlite_version_info < (3, 38):
            raise StorageError(f"the store needs SQLite 3.38 or later; Python has {sqlite3.sqlite_version}")
        if url.database and Path(url.database).is_dir():
            raise StorageError(f"{url.database} is a directory: a recorder's store is store.sqlite in it")
        super().__init__(url, read_only)
        self._lock = threading.RLock()
        self._writer = create_engine("sqlite://", creator=self._connect, poolclass=StaticPool)
        self._readers = create_engine(
            "sqlite://", creator=lambda: self._connect(query_only=True), poolclass=QueuePool, max_overflow=-1
        )

    def _connect(self, query_only: bool = False) -> sqlite3.Connection:
        path = self.url.database
        mode = "ro" if self.read_only else "rwc"
        connection = sqlite3.connect(
            f"{Path(path).as_uri()}?mode={mode}" if path else ":memory:",
            uri=True,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.create_function("th_fold", 1, fold, deterministic=True)
        connection.create_function("th_field", 2, _find, deterministic=True)
        connection.create_aggregate("th_sum", 1, _WideSum)  # type: ignore[arg-type]
        # The recorder forgets an entry once it is committed here, so NORMAL could lose it in a power cut.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA journal_size_limit = 67108864")
        connection.execute("PRAGMA query_only = ON" if query_only else "PRAGMA cache_size = -16384")
        return connection

    @contextmanager
    def _read(self) -> Iterator[Connection]:
        if self.url.database:
            with self._readers.connect() as connection:
                connection.exec_driver_sql("BEGIN")
                yield connection
            return
        with self._lock, self._writer.connect() as connection:
            connection.exec_driver_sql("PRAGMA query_only = ON")
            try:
                yield connection
            finally:
                connection.exec_driver_sql("PRAGMA query_only = OFF")

    @contextmanager
    def _write(self, snapshot: bool) -> Iterator[Connection]:
        with self._lock, self._writer.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _dispose(self) -> None:
        with self._lock:
            self._readers.dispose()
            self._writer.dispose()

    def adopt(self) -> None:
        """Switches to WAL, retrying while the file is busy. SQLite cannot wait, as it holds a read lock."""
        deadline = time.monotonic() + BUSY_SECONDS
        with self._guarded(), self._lock, self._writer.connect() as connection:
            while True:
                try:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    return
                except OperationalError as error:
                    busy = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                    if not busy or time.monotonic() > deadline:
                        raise
                time.sleep(0.01)

    def store_ddl(self) -> list[str]:
        return ["CREATE TABLE th_changes (last INTEGER NOT NULL)", "INSERT INTO th_changes VALUES (0)"]

    def view_ddl(self) -> list[str]:
        return ["DROP VIEW IF EXISTS thing_history", _VIEW]

    def trigger_ddl(self, name: str, table: str, key: str, target: str) -> list[str]:
        def report(kind: str, row: str, condition: str = "1") -> str:
            columns = "(event_type, item_key)"
            text = _KEY_TEXT.format(f"{row}.{key}")
            return f"INSERT INTO {target} {columns} SELECT '{kind}', {text} WHERE {condition};"

        same = f"old.{key} IS new.{key} COLLATE BINARY"
        bodies = {
            "insert": report("add", "new"),
            "delete": report("delete", "old"),
            "update": report("update", "new", same)
            + report("delete", "old", f"NOT ({same})")
            + report("add", "new", f"NOT ({same})"),
        }
        return [
            statement
            for change, body in bodies.items()
            for statement in (
                f"DROP TRIGGER IF EXISTS {name}_{change}",
                f"CREATE TRIGGER {name}_{change} AFTER {change} ON {table} BEGIN {body} END",
            )
        ]

    def lock_schema(self, connection: Connection) -> None:
        """Does nothing: a writer holds the whole database already."""

    def lock_digests(self, connection: Connection) -> None:
        """Does nothing: a writer holds the whole database already."""

    def follow_indexes(self, connection: Connection) -> None:
        """Does nothing: SQLite has no other kind of join, and keeps the order of an outer one."""

    def reserve(self, connection: Connection, count: int = 1) -> int:
        moved = connection.exec_driver_sql("UPDATE th_changes SET last = last + ? RETURNING last", (count,))
        return int(moved.scalar_one()) - count + 1

    def horizon(self) -> int:
        with self.read() as connection:
            return int(connection.exec_driver_sql("SELECT last FROM th_changes").scalar_one())

    def insert(
        self,
        connection: Connection,
        table: Table,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
        conflict: str = "",
        shared: Sequence[Any] = (),
    ) -> int:
        driver: Any = connection.connection.driver_connection
        # An error ends the transaction anyway, and with FAIL, SQLite keeps no journal to undo the statement.
        verb = "INSERT OR FAIL" if conflict else "INSERT"
        into = f"{verb} INTO {quote(table.name)} ({', '.join(map(quote, columns))})"
        row = f"({', '.join('?' * (len(columns) - len(shared)))})"

        def statement(length: int) -> str:
            values = ", ".join([row] * length)
            return f"{into} SELECT {'?, ' * len(shared)}* FROM (VALUES {values}) WHERE true {conflict}"

        count = 0
        for page in batched(rows, ROWS_A_STATEMENT, strict=False):
            if len(page) == ROWS_A_STATEMENT:
                count += driver.execute(statement(len(page)), [*chain(shared, *page)]).rowcount
            else:  # preparing a statement for each length would take longer than it saves
                count += driver.executemany(statement(1), ([*shared, *each] for each in page)).rowcount
        return count

    def among(self, column: Sql, ids: Sequence[int] | Sequence[str]) -> Sql:
        return column.in_(select(func.json_each(json.dumps(ids)).table_valued("value")))

    def field(self, document: Sql, key: str) -> Field:
        # A path cannot spell a name that JSON escapes.
        if json.dumps(key, ensure_ascii=False)[1:-1] != key:
            return _Field(func.th_field(document, key), ["$"])
        paths = [f'$."{key}"']
        if "." in key and all(key.split(".")):
            paths.append("$" + "".join(f'."{part}"' for part in key.split(".")))
        return _Field(document, paths)

    def coordinate(self, point: str, axis: int) -> str:
        return f"json_extract({point}, '$.coordinates[{axis}]')"

    def distinct(self, left: str, right: str) -> str:
        return f"{left} IS NOT {right}"


class _Field(Field):
    def __init__(self, document: Sql, paths: list[str]) -> None:
        self._document = document
        self._paths = paths

    def json(self) -> Sql:
        return _first([self._document.op("->")(literal(path)) for path in self._paths])

    def number(self) -> Sql:
        # Numbers sort before all text. Unlike a CASE, this looks the field up once.
        return func.nullif(func.min(self._value(), ""), "")

    def is_a(self, kind: str) -> Sql:
        return _first([func.json_type(self._document, path) for path in self._paths]).in_(_KINDS[kind])

    def operands(self, value: str | float) -> tuple[Sql, Sql]:
        if isinstance(value, str):
            return func.th_fold(self._value()), literal(fold(value))
        if isinstance(value, int) and value >= 2**63:  # SQLite reads these as floats, so compare digits
            digits, wanted = func.printf("%20s", self.json()), f"{value:20}"
            is_long = (self._value() >= 2.0**62) & (func.json_type(self.json()) == "integer")
            order = case((digits > wanted, 1), (digits < wanted, -1), else_=0)
            return case((is_long, order), else_=self._value() - float(value)), literal(0)
        # Both sides go through one parser, which may round otherwise than Python's.
        return self._value(), func.json_extract(json.dumps(value), "$")

    def _value(self) -> Sql:
        return _first([func.json_extract(self._document, path) for path in self._paths])


class _WideSum:
    """A sum that becomes a float where SQLite's own would fail."""

    total: float | None = None

    def step(self, number: float | None) -> None:
        if number is not None:
            self.total = (self.total or 0) + number

    def finalize(self) -> float | None:
        return self.total if self.total is None or -(2**63) <= self.total < 2**63 else float(self.total)


def _first(choices: Sequence[Sql]) -> Sql:
    return choices[0] if len(choices) == 1 else func.coalesce(*choices)


def _find(document: str | None, key: str) -> str | None:
    found = json.loads(document or "{}")
    for part in [key] if key in found else key.split("."):
        if not isinstance(found, dict) or part not in found:
            return None
        found = found[part]
    return json.dumps(found, ensure_ascii=False, separators=(",", ":"))
