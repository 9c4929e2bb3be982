"""The one way in for events, whether logged, mirrored or replicated.

An event's place (history, time, rank, source) is unique. Writing to a taken place revises the event there,
unless nothing differs: so writing anything twice is harmless.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import attrs
from sqlalchemy import Connection, bindparam, case, func, select

from thinghistory.store import documents
from thinghistory.store.database import Database, Sql
from thinghistory.store.records import LABELS, Label, history_id
from thinghistory.store.schema import events, histories

T = TypeVar("T")

PAGE = 5000

# What a writer says of an event. The first five never change.
EVENT_COLUMNS = (
    *("hid", "time", "rank", "source", "time_ns"),
    *("span", "expires", "priority", "availability", "node", "body", "exact"),
)
_DEFAULTS = {"span": 0, "expires": None, "priority": 0, "availability": 1, "exact": None}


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
    update_table: str | None


_LOCK = select(*histories.c[Locked._fields]).order_by(histories.c.public_id).with_for_update()


def pages(items: Iterable[T], size: int = PAGE) -> Iterable[list[T]]:
    rest = iter(items)
    while page := list(islice(rest, size)):
        yield page


def lock(database: Database, connection: Connection, ids: Iterable[str]) -> dict[str, Locked]:
    """Those of the histories that exist. All writers lock them in one order."""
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
    """The update of the histories whose events have ids from `first` to `last`."""
    written = (
        select(
            events.c.hid,
            (func.count() - func.count(events.c.born)).label("added"),
            func.max(events.c.availability).label("availability"),
            func.min(events.c.time_ns + events.c.span).label("first_end"),
        )
        .where(events.c.id.between(bindparam("first"), bindparam("last")))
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
    """When `max_age` removes an event that ends at `end`: NULL with no such limit."""
    latest = (2**63 - 1) - histories.c.max_age
    return case((end < latest, end), else_=latest) + histories.c.max_age


_TALLY = _tally()


def append(
    database: Database, connection: Connection, columns: Mapping[str, Sequence[Any]], now: int
) -> range:
    """Writes events, given as `EVENT_COLUMNS`, to locked histories. No two may share a place.

    Gives the range of their ids. `now` is in milliseconds.
    """
    count = len(columns["hid"])
    # Binding a value is the main cost of a row.
    given = {
        name: column
        for name, column in columns.items()
        if name not in _DEFAULTS or column.count(_DEFAULTS[name]) < count
    }
    first = database.reserve(connection, count)
    ids = range(first, first + count)
    renewed = ", ".join(f"{name} = excluded.{name}" for name in ("id", *EVENT_COLUMNS[5:]))
    differs = " OR ".join(
        database.distinct(f"th_events.{name}", f"excluded.{name}")
        for name in ("body", "exact", "availability")
    )
    conflict = (
        "ON CONFLICT (hid, time, rank, source) DO UPDATE"
        f" SET born = coalesce(th_events.born, th_events.id), {renewed} WHERE {differs}"
    )
    database.insert(connection, events, ("id", *given), zip(ids, *given.values(), strict=True), conflict)
    connection.execute(_TALLY, {"first": ids[0], "last": ids[-1], "now": now})
    return ids
