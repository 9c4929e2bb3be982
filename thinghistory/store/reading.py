"""Reads histories and their events a page at a time, each page in a short transaction of its own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, overload

from sqlalchemy import Select, Text, cast, select, tuple_

from thinghistory.core.time.instants import to_datetime
from thinghistory.store import documents
from thinghistory.store.databases.database import Database, Record, Sql
from thinghistory.store.moments import moment
from thinghistory.store.records import Event, History, event_id, event_place
from thinghistory.store.schema import ORDER, events, histories

HISTORIES_A_PAGE = 100
EVENTS_A_PAGE = 1000

# Selects what `to_event` needs.
EVENTS = select(
    *events.c["hid", "time_ns", "rank", "source", "node", "expires", "priority", "availability", "exact"],
    cast(events.c.body, Text).label("body"),
)


def to_event(history: str, row: Record) -> Event:
    """Returns the event in a row of `EVENTS`, given its history's public id."""
    _, time_ns, rank, source, node, expires, priority, availability, exact, body = row
    return Event(
        id=event_id(history, time_ns, rank, source),
        time_ns=time_ns,
        values=documents.decode(body, exact),
        node=node,
        expires=to_datetime(expires),
        priority=priority,
        availability=availability,
    )


def read_event(database: Database, wanted: str) -> Event | None:
    history, query, place = _find(wanted)
    with database.read() as connection:
        row = connection.execute(query.where(tuple_(*ORDER) == place)).first()
    return None if row is None else to_event(history, row)


def read_events_after(database: Database, last: str, count: int) -> list[Event]:
    """Returns the events that follow that id in its history, even if that event has been removed."""
    history, query, place = _find(last)
    with database.read() as connection:
        rows = connection.execute(query.where(tuple_(*ORDER) > place).order_by(*ORDER).limit(count))
        return [to_event(history, row) for row in rows]


def _find(event: str) -> tuple[str, Select[Any], tuple[Any, int, int]]:
    """Returns an event's history, the query for that history's events, and its place in `ORDER`."""
    history, time_ns, rank, source = event_place(event)
    hid = select(histories.c.id).where(histories.c.public_id == history).scalar_subquery()
    return history, EVENTS.where(events.c.hid == hid), (moment(time_ns), rank, source)


def read_histories(database: Database, condition: Sql, after: int = 0) -> Iterator[tuple[int, History]]:
    """Yields the histories in the order of their creation, each with the `after` that continues from it."""
    columns = histories.c["id", "public_id", "exact", "sealed", "created", "lastupdated", "held"]
    query = select(*columns).where(condition)
    while True:
        with database.read() as connection:
            page = query.where(histories.c.id > after).order_by(histories.c.id).limit(HISTORIES_A_PAGE)
            rows = connection.execute(page).all()
            short = {row.id: row.public_id for row in rows if row.held <= EVENTS_A_PAGE}
            held = defaultdict(list)
            its_events = EVENTS.where(events.c.hid.in_(short)).order_by(events.c.hid, *ORDER)
            for row in connection.execute(its_events):
                held[row.hid].append(to_event(short[row.hid], row))
        for row in rows:
            long = PagedEvents(database, row.id, row.public_id, row.held)
            yield row.id, _to_history(row, held[row.id] if row.id in short else long)
        if len(rows) < HISTORIES_A_PAGE:
            return
        after = rows[-1].id


def _to_history(row: Record, its_events: Sequence[Event]) -> History:
    labels, subject = documents.unpack(row.exact)
    created, updated = (to_datetime(ms * 1_000_000) for ms in (row.created, row.lastupdated))
    return History(row.public_id, tuple(labels), subject, row.sealed, created, updated, its_events)


class PagedEvents(Sequence[Event]):
    """The events of a long history. Its length is that at the time when the history was read."""

    def __init__(self, database: Database, hid: int, history: str, length: int) -> None:
        self._database = database
        self._query = EVENTS.where(events.c.hid == hid)
        self._history = history
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<{self._length:,} events>"

    def __iter__(self) -> Iterator[Event]:
        query = first = self._query.order_by(*ORDER).limit(EVENTS_A_PAGE)
        while rows := self._fetch(query):
            yield from (to_event(self._history, row) for row in rows)
            last = rows[-1]
            query = first.where(tuple_(*ORDER) > (moment(last.time_ns), last.rank, last.source))

    @overload
    def __getitem__(self, index: int) -> Event: ...

    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...

    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if not isinstance(index, slice):
            return self._run(range(self._length)[index], 1)[0]
        places = range(self._length)[index]
        if not places:
            return []
        first, last = sorted((places[0], places[-1]))
        return self._run(first, last - first + 1)[:: places.step]

    def _run(self, first: int, count: int) -> list[Event]:
        rows = self._fetch(self._query.order_by(*ORDER).offset(first).limit(count))
        return [to_event(self._history, row) for row in rows]

    def _fetch(self, query: Select[Any]) -> Sequence[Record]:
        with self._database.read() as connection:
            return connection.execute(query).all()
