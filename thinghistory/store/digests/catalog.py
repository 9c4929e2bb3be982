"""The registered digests. Each change to them is one transaction, with its entry in `audit_log`."""

import json
from functools import lru_cache
from typing import Any

import attrs
from sqlalchemy import Connection, inspect, select

from thinghistory.core import checks
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import brief, nearest
from thinghistory.store import documents
from thinghistory.store.databases.database import Database
from thinghistory.store.digests.definition import SCHEDULE, Definition, check_schedule, parse
from thinghistory.store.digests.tables import Tables
from thinghistory.store.moments import moment
from thinghistory.store.schema import audit_log, digests

_TIMES = ("started", "finished")


@attrs.frozen
class Digest:
    definition: Definition
    tables: Tables
    mark: int


@attrs.frozen
class Author:
    """Who changes the catalog, and when."""

    node: str
    time_ns: int


@lru_cache(maxsize=64)
def _built(database: Database, stored: str) -> tuple[Definition, Tables]:
    """Builds a digest. The cache gives the same tables each time, so SQLAlchemy reuses its statements."""
    definition = parse(database, json.loads(stored))
    return definition, Tables(definition)


def load_all(database: Database, connection: Connection) -> list[Digest]:
    rows = connection.execute(select(digests.c.definition, digests.c.mark).order_by(digests.c.key))
    return [Digest(*_built(database, stored), mark) for stored, mark in rows]


def load(database: Database, connection: Connection, name: str) -> Digest:
    row = _row(connection, name)
    return Digest(*_built(database, row.definition), row.mark)


def _row(connection: Connection, name: str) -> Any:
    key = documents.storable(checks.text(name, "the digest's name")).lower()
    row = connection.execute(select(digests).where(digests.c.key == key)).first()
    if row is None:
        known = connection.execute(select(digests.c.key)).scalars().all()
        hint = f"did you mean {nearest(name, known)!r}?" if known else "none is registered"
        raise InvalidValueError(f"there is no digest {brief(name)}: {hint}")
    return row


def describe(database: Database, connection: Connection, name: str | None = None) -> list[dict[str, Any]]:
    """Returns each definition, or the named one, with its schedule and its views."""
    every = select(digests).order_by(digests.c.key)
    return [
        {"description": None, "frequency": None, "enabled": True}
        | json.loads(row.definition)
        | {"started": row.started, "finished": row.finished}
        | {"views": _built(database, row.definition)[1].view_names}
        for row in (connection.execute(every).all() if name is None else [_row(connection, name)])
    ]


def register(database: Database, given: Any, author: Author) -> dict[str, Any]:
    definition = parse(database, given)
    tables = Tables(definition)
    parts = {name: value for name, value in documents.plain(given, "the digest").items() if value is not None}
    times = {name: parts.pop(name, None) for name in _TIMES}
    key = definition.name.lower()
    with database.write() as connection:
        database.lock_digests(connection)
        known = connection.execute(select(digests.c.definition).where(digests.c.key == key)).scalar()
        if known is None:
            tables.check_names(_taken_names(database, connection))
            tables.create(database, connection)
            connection.execute(
                digests.insert().values(key=key, definition=json.dumps(parts), mark=0, **times)
            )
            _audit(connection, author, "register", definition.name, parts)
        elif _built(database, known)[0] != definition:
            raise InvalidValueError(
                f"the digest {_built(database, known)[0].name!r} is already registered with another"
                " definition: delete it first, or choose another name"
            )
        elif changes := {
            name: value
            for name, value in parts.items()
            if name in SCHEDULE and value != json.loads(known).get(name)
        }:
            _update(connection, definition.name, changes, author)
    return {
        "digest_registered": definition.name,
        "created_tables": tables.table_names,
        "created_views": tables.view_names,
    }


def _taken_names(database: Database, connection: Connection) -> dict[str, str]:
    inspector = inspect(connection)
    existing = inspector.get_table_names() + inspector.get_view_names()
    taken = {name.lower(): f"the database already has {name!r}" for name in existing}
    for other in load_all(database, connection):
        owner = f"the digest {other.definition.name!r} has it"
        taken |= {name.lower(): owner for name in other.tables.names()}
    return taken


def update(database: Database, name: str, changes: dict[str, Any], author: Author) -> dict[str, Any]:
    if fixed := changes.keys() & {"name", "filter", "eventFilter", "columns"}:
        raise InvalidValueError(
            f"a digest's {min(fixed)} cannot be updated: delete the digest and register it again"
        )
    check_schedule(checks.fields(changes, "a digest's schedule", SCHEDULE))
    with database.write() as connection:
        database.lock_digests(connection)
        _update(connection, name, changes, author)
        return describe(database, connection, name)[0]


def _update(connection: Connection, name: str, changes: dict[str, Any], author: Author) -> None:
    row = _row(connection, name)
    parts = json.loads(row.definition) | changes
    times = {field: parts.pop(field) for field in _TIMES if field in parts}
    stored = json.dumps({field: value for field, value in parts.items() if value is not None})
    connection.execute(digests.update().where(digests.c.key == row.key).values(definition=stored, **times))
    _audit(connection, author, "update", parts["name"], changes)


def delete(database: Database, name: str, author: Author) -> None:
    with database.write() as connection:
        database.lock_digests(connection)
        row = _row(connection, name)
        definition, tables = _built(database, row.definition)
        tables.drop(connection)
        connection.execute(digests.delete().where(digests.c.key == row.key))
        _audit(connection, author, "delete", definition.name, json.loads(row.definition))


def _audit(connection: Connection, author: Author, action: str, name: str, details: object) -> None:
    connection.execute(
        audit_log.insert().values(
            time=moment(author.time_ns),
            node=author.node,
            action=action,
            digest=name,
            details=json.dumps(details),
        )
    )


def stamp(connection: Connection, digest: Digest, started: int, finished: int) -> None:
    """Records the times of a run, in epoch milliseconds."""
    its_row = digests.c.key == digest.definition.name.lower()
    connection.execute(digests.update().where(its_row).values(started=started, finished=finished))
