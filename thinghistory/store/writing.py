"""Writes events to the store, whether they are logged, mirrored or replicated.

An event's place (history, time, rank, source) is unique. Writing to a taken place revises the event there,
unless nothing differs: so writing anything twice is harmless.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
from sqlalchemy import Connection, bindparam, case, func, select

from thinghistory.store import documents
from thinghistory.store.databases.database import Database, Sql
from thinghistory.store.records import LABELS, Label, history_id
from thinghistory.store.schema import events, histories

_REVISED_COLUMNS = ("span", "expires", "priority", "availability", "node", "body", "exact")
EVENT_COLUMNS = ("hid", "time", "rank", "source", "time_ns", *_REVISED_COLUMNS)  # those that a writer gives

_WRITTEN = events.c.id.between(bindparam("first"), bindparam("last"))


@attrs.frozen
class Head:
    """What a history is created with. `settings` are further columns of its row."""

    labels: tuple[Label, ...]
    subject: dict[str, Any] | None
    created: int
    settings: Mapping[str, Any] = attrs.field(factory=dict)
    id: str = attrs.field(default=attrs.Factory(lambda self: history_id(self.labels), takes_self=True))


class Locked(NamedTuple):
    """A history that no other writer can change before this transaction ends."""

    public_id: str
    id: int
    sealed: bool
    change: int
    source: int | None
    inherited: int | None
    seeded: int | None
    written: int | None
    gone: int | None


_LOCK = select(*histories.c[Locked._fields]).order_by(histories.c.public_id).with_for_update()


def lock(database: Database, connection: Connection, ids: Iterable[str]) -> dict[str, Locked]:
    """Locks and returns those of the histories that exist. All writers lock them in one order."""
    rows = connection.execute(_LOCK.where(database.among(histories.c.public_id, list(ids)))).all()
    return {history.public_id: history for history in map(Locked._make, rows)}


def open_histories(
    database: Database, connection: Connection, ids: Iterable[str], head_of: Callable[[str], Head]
) -> dict[str, Locked]:
    """Locks the histories, creating those that are missing. Their heads have settings of the same names."""
    missing = set(ids)
    found: dict[str, Locked] = {}
    while True:
        found |= lock(database, connection, missing)
        missing -= found.keys()
        if not missing:
            return found
        change = database.reserve(connection)
        rows = [_new_row(head_of(public_id), change) for public_id in sorted(missing)]
        values = [tuple(row.values()) for row in rows]
        database.insert(connection, histories, list(rows[0]), values, "ON CONFLICT DO NOTHING")


def _new_row(head: Head, change: int) -> dict[str, Any]:
    return {
        "public_id": head.id,
        "created": head.created,
        "lastupdated": head.created,
        "born": change,
        "change": change,
        "restated": change,
        "labels": documents.encode(dict(zip(LABELS, head.labels, strict=False)))[0],
        "subject": documents.encode(head.subject or {})[0],
        "exact": documents.pack([head.labels, head.subject]),
        **head.settings,
    }


def greater(left: Sql, right: Any) -> Sql:
    return case((left > right, left), else_=right)


def restate(database: Database, connection: Connection, which: Sql, now: int | None, **values: Any) -> None:
    """Changes histories themselves, so that digests and replicas look at them again. `now` is in ms."""
    in_order = select(histories.c.id).where(which).order_by(histories.c.public_id).with_for_update()
    change = database.reserve(connection)
    if now is not None:
        values["lastupdated"] = greater(histories.c.lastupdated, now)
    connection.execute(
        histories.update()
        .where(histories.c.id.in_(in_order.correlate(None)))
        .values(
            change=greater(histories.c.change, change),
            restated=greater(histories.c.restated, change),
            **values,
        )
    )


def _tally() -> Any:
    """Returns the update of the histories whose events have ids from `first` to `last`."""
    written = (
        select(
            events.c.hid,
            (func.count() - func.count(events.c.born)).label("added"),
            func.max(events.c.availability).label("availability"),
            func.min(events.c.time_ns + events.c.span).label("first_end"),
        )
        .where(_WRITTEN)
        .group_by(events.c.hid)
        .subquery()
    )
    held = histories.c.held + written.c.added
    aged = aged_at(written.c.first_end)
    return (
        histories.update()
        .where(histories.c.id == written.c.hid)
        .values(
            held=held,
            change=bindparam("last"),
            lastupdated=greater(histories.c.lastupdated, bindparam("now")),
            availability=greater(histories.c.availability, written.c.availability),
            due=case(
                (held > histories.c.max_count, 0), (histories.c.due < aged, histories.c.due), else_=aged
            ),
        )
    )


def aged_at(end: Sql) -> Sql:
    """Returns when `max_age` removes an event that ends at `end`: NULL with no such limit."""
    latest = (2**63 - 1) - histories.c.max_age
    return case((end < latest, end), else_=latest) + histories.c.max_age


_TALLY = _tally()


def append(
    database: Database,
    connection: Connection,
    columns: Mapping[str, Sequence[Any]],
    now: int,
    *,
    revise: bool = True,
) -> range:
    """Writes events, given as `EVENT_COLUMNS`, to locked histories. No two may share a place.

    Gives the range of their ids. `now` is in ms. Without `revise`, a taken place stays as it is.
    """
    count = len(columns["hid"])
    first = database.reserve(connection, count)
    ids = range(first, first + count)
    # Binding a value is the main cost of a row.
    shared = {name: column[0] for name, column in columns.items() if column.count(column[0]) == count}
    own = {"id": ids} | {name: column for name, column in columns.items() if name not in shared}

    def insert(rows: Iterable[Sequence[Any]], on_conflict: str) -> int:
        conflict = f"ON CONFLICT (hid, time, rank, source) {on_conflict}"
        return database.insert(connection, events, [*shared, *own], rows, conflict, [*shared.values()])

    # Most places are free, and a statement that can revise is slower for every row.
    if insert(zip(*own.values(), strict=True), "DO NOTHING") < count and revise:
        added = set(
            connection.execute(select(events.c.id).where(_WRITTEN), {"first": ids[0], "last": ids[-1]})
            .scalars()
            .all()
        )
        insert((row for row in zip(*own.values(), strict=True) if row[0] not in added), _revise(database))
    connection.execute(_TALLY, {"first": ids[0], "last": ids[-1], "now": now})
    return ids


def _revise(database: Database) -> str:
    renewed = ", ".join(f"{name} = excluded.{name}" for name in ("id", *_REVISED_COLUMNS))
    differs = " OR ".join(
        database.distinct(f"th_events.{name}", f"excluded.{name}")
        for name in ("body", "exact", "availability")
    )
    return f"DO UPDATE SET born = coalesce(th_events.born, th_events.id), {renewed} WHERE {differs}"
