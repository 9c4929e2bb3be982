"""The store's side of playback: the complete events in their order, and which of them each target has had.

An event is known here by its latest change, so a revised one counts as new.
"""

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np
import orjson
from sqlalchemy import (
    Column,
    MetaData,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    exists,
    func,
    inspect,
    or_,
    select,
)

from thinghistory.core.entries.batch import json_bytes, jsonable
from thinghistory.core.time.instants import to_texts
from thinghistory.core.time.zones import zone
from thinghistory.store import documents, schema
from thinghistory.store.databases.database import Record, Sql
from thinghistory.store.history_store import HistoryStore
from thinghistory.store.records import event_id
from thinghistory.store.schema import Int, events, histories

EVENTS_A_PAGE = 5000
BYTES_A_PAGE = 4 << 20

played = Table(
    "th_played",
    MetaData(),
    Column("target", Text, primary_key=True),
    Column("event", Int, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)

_JOINED = events.join(histories, histories.c.id == events.c.hid)
_PAGE = (
    select(events.c.id, histories.c.public_id, events.c.time_ns, events.c.rank, events.c.source)
    .add_columns(cast(events.c.body, Text), events.c.exact, histories.c.exact)
    .select_from(_JOINED)
    .where(events.c.id.in_(bindparam("ids", expanding=True)))
)


class Page(NamedTuple):
    ids: list[int]
    messages: list[bytes]  # JSON, on one line


class Ledger:
    """The events that one target has had."""

    def __init__(self, store: HistoryStore, target: str) -> None:
        self._database, self._target = store.database, target
        with self._database.read() as connection:
            self.store_id: str = connection.execute(select(schema.store.c.id)).scalar_one()
            first = not inspect(connection).has_table(played.name)
        if first:
            with self._database.write() as connection:
                self._database.lock_schema(connection)
                played.create(connection, checkfirst=True)

    @property
    def lacks(self) -> Sql:
        return ~exists().where(played.c.target == self._target, played.c.event == events.c.id)

    def mark(self, ids: Sequence[int]) -> None:
        rows = ((self._target, each) for each in sorted(ids))
        with self._database.write() as connection:
            self._database.insert(connection, played, ("target", "event"), rows, "ON CONFLICT DO NOTHING")

    def forget(self, selection: Selection | None) -> None:
        """Forgets the selected events, and in any case those that were revised or removed."""
        mine = played.delete().where(played.c.target == self._target)
        with self._database.write() as connection:
            connection.execute(mine.where(~exists().where(events.c.id == played.c.event)))
            if selection:
                connection.execute(mine.where(played.c.event.in_(selection.query(events.c.id))))


class Selection:
    """The events of sealed and of mirrored histories with one of those `labela`, in `[start, end)`."""

    def __init__(
        self, store: HistoryStore, containers: Sequence[str] | None, start: int | None, end: int | None
    ) -> None:
        store.expire()
        self._database = store.database
        self._conditions = [or_(histories.c.sealed, histories.c.consumer.is_not(None))]
        if containers is not None:
            labela = self._database.field(histories.c.labels, "labela").json()
            self._conditions.append(labela.in_([text for name in containers for text in _spellings(name)]))
        if start is not None:
            self._conditions.append(events.c.time_ns >= start)
        if end is not None:
            self._conditions.append(events.c.time_ns < end)

    def query(self, *columns: Any, ledger: Ledger | None = None) -> Select[Any]:
        query = select(*columns).select_from(_JOINED).where(*self._conditions)
        return query.where(ledger.lacks) if ledger else query

    def count(self, ledger: Ledger | None) -> int:
        """Counts the events, without those that the ledger has."""
        with self._database.read() as connection:
            return int(connection.execute(self.query(func.count(), ledger=ledger)).scalar_one())

    def pages(self, ledger: Ledger | None) -> Iterator[Page]:
        """Yields pages by priority and then time.

        The order goes to a file, so that no transaction waits for the caller.
        """
        query = self.query(events.c.id, func.length(cast(events.c.body, Text)), ledger=ledger).order_by(
            events.c.priority, events.c.time_ns, func.coalesce(events.c.born, events.c.id)
        )
        with SpooledTemporaryFile(BYTES_A_PAGE // 4) as order:
            counts: list[int] = []
            with self._database.read() as connection:
                for rows in connection.execute(query.execution_options(yield_per=EVENTS_A_PAGE)).partitions():
                    ids, sizes = zip(*rows, strict=True)
                    order.write(array("q", ids))
                    counts += np.unique(np.cumsum(sizes) // BYTES_A_PAGE, return_counts=True)[1].tolist()
            order.seek(0)
            for count in counts:
                if (page := self._page(array("q", order.read(8 * count)).tolist())).ids:
                    yield page

    def _page(self, ids: list[int]) -> Page:
        """Reads a page, without the events that have been revised or removed meanwhile."""
        with self._database.read() as connection:
            found = {row[0]: row for row in connection.execute(_PAGE, {"ids": ids}).all()}
        ids = [each for each in ids if each in found]
        return Page(ids, _messages([found[each] for each in ids]))


def _spellings(name: str) -> list[str]:
    """Returns the JSON of each label that `name` may stand for."""
    text = documents.to_json(documents.storable(name))
    return [text, name] if re.fullmatch(r"true|false|-?[0-9.]+", name) else [text]


def _messages(rows: list[Record]) -> list[bytes]:
    """Returns the messages for rows of `_PAGE`."""
    times = to_texts(np.array([time_ns for _, _, time_ns, *_ in rows], np.int64), zone("UTC")).tolist()
    labels = {head: _json(documents.unpack(head)[0]) for head in {head for *_, head in rows}}
    return [
        json_bytes(
            {
                "id": event_id(history, time_ns, rank, source),
                "labels": labels[head],
                "time": time,
                "event": orjson.Fragment(body) if exact is None else _json(documents.unpack(exact)),
            }
        )
        for time, (_, history, time_ns, rank, source, body, exact, head) in zip(times, rows, strict=True)
    ]


def _json(value: Any) -> orjson.Fragment:
    """Returns JSON like an entry's. Unlike orjson, `json` can write a lone surrogate."""
    return orjson.Fragment(json.dumps(jsonable(value), separators=(",", ":")))
