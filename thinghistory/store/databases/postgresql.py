"""PostgreSQL. Writers run side by side, so their change numbers are committed out of order."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import reduce
from typing import Any

import psycopg
from sqlalchemy import (
    ARRAY,
    URL,
    Boolean,
    Connection,
    Integer,
    Numeric,
    Table,
    Text,
    any_,
    case,
    cast,
    create_engine,
    event,
    func,
    literal,
    literal_column,
)

from thinghistory.core.errors import StorageError
from thinghistory.store.databases.database import (
    COMPARED_CHARACTERS,
    MOST_RESERVED,
    VIEW_FLAGS,
    Database,
    Field,
    Sql,
    fold,
    quote,
)

SCHEMA_LOCK = "1952999538, 1"
FEED_LOCK = "1952999538, 2"
SETTLE_SECONDS = 300
FEWEST_COPIED = 20

# A peer that vanishes must neither hang us, nor keep its locks on the server.
_TIMEOUTS = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "60000"}
_SESSION = "SET TimeZone = 'UTC'; SET jit = off; SET idle_in_transaction_session_timeout = '2min'"

_WRITERS = f"""
SELECT virtualtransaction FROM pg_locks
WHERE locktype = 'advisory' AND (classid, objid) = ({FEED_LOCK})
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""

_VIEW = f"""
CREATE OR REPLACE VIEW thing_history AS
SELECT h.consumer, h.node, h.thing, e.time, v.key,
    CASE jsonb_typeof(v.value) WHEN 'number' THEN v.value::float8
        WHEN 'boolean' THEN v.value::boolean::integer END AS number,
    CASE WHEN jsonb_typeof(v.value) IN ('string', 'array', 'object') THEN v.value #>> '{{}}'
        WHEN jsonb_typeof(v.value) <> 'number' THEN NULL
        WHEN abs(v.value::numeric) BETWEEN 9007199254740993 AND 18446744073709551615
        THEN v.value::text END AS text,
    e.time + e.span / 1000 * interval '1 microsecond' AS "end",
    {VIEW_FLAGS}
FROM th_histories AS h JOIN th_events AS e ON e.hid = h.id CROSS JOIN LATERAL jsonb_each(e.body) AS v
WHERE h.consumer IS NOT NULL
"""


class PostgreSQL(Database):
    driver_error = psycopg.Error
    digest_batch = 1_000_000

    def __init__(self, url: URL, read_only: bool) -> None:
        super().__init__(url, read_only)
        settings = {name: value for name, value in _TIMEOUTS.items() if name not in url.query}
        self._engine = create_engine(
            url.set(drivername="postgresql+psycopg").update_query_dict(settings),
            pool_pre_ping=True,
            max_overflow=-1,
            client_encoding="utf8",
            # A prepared statement would keep a plan that was made for other marks and table sizes.
            connect_args={"prepare_threshold": None},
        )
        event.listen(self._engine, "connect", _set_session)

    @contextmanager
    def _read(self) -> Iterator[Connection]:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield connection

    @contextmanager
    def _write(self, snapshot: bool) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            level = "REPEATABLE READ" if snapshot else "READ COMMITTED"
            connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
            yield connection

    def _dispose(self) -> None:
        self._engine.dispose()

    def adopt(self) -> None:
        with self.read() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar_one()
        if encoding != "UTF8":
            raise StorageError(
                f"{self.name} is encoded in {encoding}: create the database with ENCODING UTF8"
            )

    def store_ddl(self) -> list[str]:
        # Each call of nextval takes a block of numbers, which ends at its result.
        sequence = f"CREATE SEQUENCE th_changes INCREMENT BY {MOST_RESERVED}"
        return [sequence, "SELECT nextval('th_changes')"]

    def view_ddl(self) -> list[str]:
        return [_VIEW]

    def trigger_ddl(self, name: str, table: str, key: str, target: str) -> list[str]:
        report = f"INSERT INTO {target} (event_type, item_key)"
        body = f"""
            BEGIN
                IF TG_OP = 'TRUNCATE' THEN {report} SELECT 'delete', gone.{key}::text FROM {table} AS gone;
                ELSIF TG_OP = 'UPDATE' AND OLD.{key}::text IS NOT DISTINCT FROM NEW.{key}::text
                    THEN {report} VALUES ('update', NEW.{key}::text);
                ELSE
                    IF TG_OP <> 'INSERT' THEN {report} VALUES ('delete', OLD.{key}::text); END IF;
                    IF TG_OP <> 'DELETE' THEN {report} VALUES ('add', NEW.{key}::text); END IF;
                END IF;
                RETURN NULL;
            END"""
        source = psycopg.sql.Literal(body).as_string()
        return [
            f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql"
            f" SET search_path FROM CURRENT AS {source}",
            f"CREATE OR REPLACE TRIGGER {name}_row AFTER INSERT OR UPDATE OR DELETE ON {table}"
            f" FOR EACH ROW EXECUTE FUNCTION {name}()",
            f"CREATE OR REPLACE TRIGGER {name}_truncate BEFORE TRUNCATE ON {table} EXECUTE FUNCTION {name}()",
        ]

    def lock_schema(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({SCHEMA_LOCK})")

    def lock_digests(self, connection: Connection) -> None:
        # Unlike a SELECT, LOCK takes no snapshot: what follows sees the work of the lock's last holder.
        connection.exec_driver_sql("LOCK TABLE th_digests IN EXCLUSIVE MODE")

    def follow_indexes(self, connection: Connection) -> None:
        # The planner has no statistics on a temporary table, and would read all events to join a few.
        # It would also fetch and sort all of a history's events to find the first.
        ways = ("seqscan", "hashjoin", "mergejoin", "bitmapscan", "sort")
        connection.exec_driver_sql("; ".join(f"SET LOCAL enable_{way} = off" for way in ways))

    def reserve(self, connection: Connection, count: int = 1) -> int:
        last = connection.exec_driver_sql(
            f"SELECT nextval('th_changes') FROM pg_advisory_xact_lock_shared({FEED_LOCK})"
        )
        return int(last.scalar_one()) - MOST_RESERVED + 1

    def horizon(self) -> int:
        """Waits for those who hold a number now. It takes no lock, so later writers never wait for it."""
        deadline = time.monotonic() + SETTLE_SECONDS
        with self.read() as connection:
            last = int(connection.exec_driver_sql("SELECT last_value FROM th_changes").scalar_one())
            writers = set(connection.exec_driver_sql(_WRITERS).scalars())
            while writers:
                if time.monotonic() > deadline:
                    raise StorageError(f"{self.name}: another program's write has not ended in five minutes")
                time.sleep(0.01)
                writers &= set(connection.exec_driver_sql(_WRITERS).scalars())
        return last

    def insert(
        self,
        connection: Connection,
        table: Table,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
        conflict: str = "",
        shared: Sequence[Any] = (),
    ) -> int:
        rows = list(rows)
        driver: Any = connection.connection.driver_connection
        target = f"{quote(table.name)} ({', '.join(map(quote, columns))})"
        types = [table.c[name].type.compile(connection.dialect) for name in columns]
        into, marks = f"INSERT INTO {target.replace('%', '%%')}", [f"%s::{kind}" for kind in types]
        with driver.cursor() as cursor:
            if len(rows) < FEWEST_COPIED:
                whole = [[*shared, *row] for row in rows]
                cursor.executemany(f"{into} VALUES ({', '.join(marks)}) {conflict}", whole)
                return int(cursor.rowcount) if rows else 0
            if not (conflict or shared):
                _copy(cursor, target, rows)
                return len(rows)
            # COPY is the fast way in, but knows no ON CONFLICT.
            own = {f"c{i}": kind for i, kind in enumerate(types[len(shared) :])}
            stage = f"th_stage_{len(own)}"
            cursor.execute(f"CREATE TEMPORARY TABLE IF NOT EXISTS {stage} ({' text, '.join(own)} text)")
            _copy(cursor, stage, rows)
            cells = ", ".join([*marks[: len(shared)], *map("::".join, own.items())])
            count = cursor.execute(f"{into} SELECT {cells} FROM {stage} {conflict}", shared).rowcount
            cursor.execute(f"TRUNCATE {stage}")
            return int(count)

    def among(self, column: Sql, ids: Sequence[int] | Sequence[str]) -> Sql:
        return column == any_(literal(list(ids), ARRAY(column.type)))

    def field(self, document: Sql, key: str) -> Field:
        def step(inside: Sql, name: str) -> Sql:
            return inside.op("->")(literal(name, Text))

        found = step(document, key)
        if "." in key and all(key.split(".")):
            found = func.coalesce(found, reduce(step, key.split("."), document))
        return _Field(found)

    def coordinate(self, point: str, axis: int) -> str:
        return f"({point}::jsonb -> 'coordinates' -> {axis})::float8"

    def distinct(self, left: str, right: str) -> str:
        return f"{left} IS DISTINCT FROM {right}"


class _Field(Field):
    def __init__(self, value: Sql) -> None:
        self._value = value

    def json(self) -> Sql:
        return cast(self._value, Text)

    def number(self) -> Sql:
        numbers = {"number": cast(self._value, Numeric), "boolean": cast(cast(self._value, Boolean), Integer)}
        return case(numbers, value=func.jsonb_typeof(self._value))

    def is_a(self, kind: str) -> Sql:
        return func.jsonb_typeof(self._value) == kind

    def operands(self, value: str | float) -> tuple[Sql, Sql]:
        if isinstance(value, str):
            # A scalar is its own first element. ICU's upper case is Python's, whatever the locale.
            bare = self._value.op("->>")(literal_column("0"))
            upper = func.upper(func.left(bare, COMPARED_CHARACTERS, type_=Text).collate("und-x-icu"))
            return func.left(upper, COMPARED_CHARACTERS, type_=Text).collate("C"), literal(fold(value))
        if isinstance(value, bool):
            return cast(self._value, Boolean), literal(value)
        return cast(self._value, Numeric), literal(Decimal(repr(value)))


def _copy(cursor: Any, target: str, rows: Iterable[Sequence[Any]]) -> None:
    with cursor.copy(f"COPY {target} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def _set_session(connection: Any, _record: object) -> None:
    connection.execute(_SESSION)
    connection.commit()
