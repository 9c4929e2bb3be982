"""Keeps a replica up to date from the change feed, on a thread of its own.

Deletions go first, then events by priority, and a history's seal only after its events. The position is
kept on both sides: if either store is replaced or restored from a backup, the earlier position holds, and
what is sent again changes nothing.
"""

import json
import threading
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import attrs
from sqlalchemy import URL, Connection, Table, Text, cast, func, or_, select

from thinghistory.disk.encoding.form import Form
from thinghistory.store import documents, removal, schema, writing
from thinghistory.store.databases.database import PAGE, Database, Record, Sql, shown
from thinghistory.store.databases.urls import open_database
from thinghistory.store.moments import moments
from thinghistory.store.retry_loop import RetryLoop
from thinghistory.store.schema import cursors, deletions, events, histories

LINGER = 0.2
_SETTINGS = ("consumer", "thing", "node", "max_count", "max_age")
_HEADS = select(*histories.c[("id", "public_id", "exact", "created", "lastupdated", "sealed", *_SETTINGS)])
_EVENTS = select(
    *(cast(events.c.body, Text) if name == "body" else events.c[name] for name in writing.EVENT_COLUMNS),
    events.c.id,
)


@attrs.define
class Position:
    """All changes up to `settled` have arrived.

    Of those up to `seen`, only the events in `lanes` have not: it maps a priority to the id after which its
    events are still to be sent.
    """

    step: int = 0
    settled: int = 0
    seen: int = 0
    lanes: dict[str, int] = attrs.field(factory=dict)


_POSITION = Form(None, Position, step="step", settled="settled", seen="seen", lanes="lanes")


class Replica:
    """Copies records from `source` to the store at `url`.

    It copies those with an availability of `number` or more: of all mirrors, or of the one with that `token`.
    """

    def __init__(
        self,
        source: Database,
        sender: str,
        url: URL,
        number: int,
        token: str | None,
        now_ns: Callable[[], int],
    ) -> None:
        self.url = url
        self._source = source
        self._sender = sender
        self._number = number
        self._token = None if token is None else documents.storable(token)
        self._role = json.dumps([number, token])
        self._now_ns = now_ns
        self._target = open_database(url)
        self._peer = ""
        self._position: Position | None = None
        self._calls = 0
        self._answered = -1
        self._changed = threading.Event()
        self._worker = RetryLoop(f"the replica {shown(url)}", self._step, self._changed.set)
        self._worker.start()

    def notify(self) -> None:
        """Wakes the replica after a change."""
        self._calls += 1
        self._changed.set()

    def drain(self, timeout: float, *, patient: bool = True) -> bool:
        """Waits until all that is committed now has arrived, and returns whether it has.

        Unless `patient`, a failure ends the wait.
        """
        self.notify()
        call = self._calls
        return self._worker.wait_until(lambda: self._answered >= call, timeout, patient=patient)

    def status(self) -> dict[str, Any]:
        caught_up = self._answered == self._calls
        return {"url": self._target.name, "caught_up": caught_up, "error": self._worker.error}

    def close(self, timeout: float) -> None:
        self.drain(timeout, patient=False)
        self._worker.stop(LINGER)
        self._target.close()

    def _step(self) -> None:
        self._changed.clear()
        calls = self._calls
        # After a failure the position in memory is ahead of what was committed.
        position, self._position = self._position, None
        # A replica can be restored from a backup between two steps, with no failure to show it.
        if position is None or _load(self._target, self._name_there()).step < position.step:
            position = self._resume()
        horizon = max(self._source.horizon(), position.seen)
        if horizon > position.settled:
            self._advance(position, horizon)
        self._position = position
        if not position.lanes:
            self._answered = calls
        self._worker.report()
        if not position.lanes and not self._worker.cancel.is_set():
            self._changed.wait()
            if not self._worker.waiters:
                self._worker.cancel.wait(LINGER)

    def _resume(self) -> Position:
        self._peer = f"to {schema.prepare(self._target)} as {self._role}"
        known = _load(self._source, self._peer), _load(self._target, self._name_there())
        return min(known, key=lambda position: position.step)

    def _name_there(self) -> str:
        return f"from {self._sender} as {self._role}"

    def _advance(self, position: Position, horizon: int) -> None:
        with self._source.read() as source:
            deleted = self._delete(source, position.seen, horizon)
            rows = self._next_events(source, position, horizon)
            hids = list({hid for hid, *_ in rows})
            heads = source.execute(_HEADS.where(self._source.among(histories.c.id, hids))).all()
            restated = [] if position.lanes else self._restated(source, position.settled, horizon)
        if not position.lanes:
            position.settled = horizon
        if not (deleted or rows or restated):
            return
        position.step += 1
        with self._target.write() as target:
            self._write(target, rows, heads, restated)
            _save(self._target, target, self._name_there(), position)
        with self._source.write() as source:
            _save(self._source, source, self._peer, position)
        removal.expire(self._target, self._now_ns())

    def _concerns(self, table: Table) -> list[Sql]:
        whose = [] if self._token is None else [table.c.consumer == self._token]
        return [table.c.availability >= self._number, *whose]

    def _delete(self, source: Connection, after: int, horizon: int) -> bool:
        gone = select(deletions.c.public_id).where(
            deletions.c.change.between(after + 1, horizon), *self._concerns(deletions)
        )
        ids = source.execute(gone).scalars().all()
        for page in batched(ids, PAGE, strict=False):
            with self._target.write() as target:
                removal.delete_histories(self._target, target, histories.c.public_id.in_(page))
        return bool(ids)

    def _next_events(self, source: Connection, position: Position, horizon: int) -> list[Record]:
        wanted = [events.c.id <= horizon, events.c.availability >= self._number]
        if self._token is not None:  # as a subquery, so that the events are read by id
            consumer = select(histories.c.consumer).where(histories.c.id == events.c.hid)
            wanted.append(consumer.scalar_subquery() == self._token)
        new = select(events.c.priority).where(events.c.id > position.seen, *wanted).distinct()
        for priority in source.execute(new).scalars():
            position.lanes.setdefault(str(priority), position.seen)
        position.seen = horizon
        rows: list[Record] = []
        for lane in sorted(position.lanes, key=int):
            query = _EVENTS.where(events.c.id > position.lanes[lane], events.c.priority == int(lane), *wanted)
            rows += source.execute(query.order_by(events.c.id).limit(PAGE - len(rows))).all()
            if len(rows) == PAGE:
                position.lanes[lane] = rows[-1].id
                break
            del position.lanes[lane]
        return rows

    def _restated(self, source: Connection, after: int, horizon: int) -> Sequence[Record]:
        return source.execute(
            _HEADS.where(
                histories.c.change > after,
                histories.c.restated.between(after + 1, horizon),
                *self._concerns(histories),
            )
        ).all()

    def _write(
        self,
        target: Connection,
        rows: list[Record],
        heads: Sequence[Record],
        restated: Sequence[Record],
    ) -> None:
        every = {row.public_id: row for row in [*heads, *restated]}
        locked = writing.open_histories(self._target, target, every, lambda key: _head(every[key]))
        updated = max((row.lastupdated for row in every.values()), default=0)
        if rows:
            hids = {row.id: locked[row.public_id].id for row in heads}
            columns: dict[str, Any] = dict(zip(writing.EVENT_COLUMNS, zip(*rows, strict=True), strict=False))
            columns |= {"hid": [hids[hid] for hid in columns["hid"]], "time": moments(columns["time_ns"])}
            writing.append(self._target, target, columns, updated)
        states: dict[tuple[Any, ...], list[int]] = {}
        for row in restated:
            there = locked[row.public_id]
            # Only the mirror reopens a history: a seal that another node has set stays.
            sealed = row.sealed or (there.sealed and row.consumer is None)
            states.setdefault((sealed, row.max_count, row.max_age), []).append(there.id)
        for state, ids in states.items():
            for page in batched(ids, PAGE, strict=False):
                self._restate(target, page, updated, *state)

    def _restate(
        self,
        target: Connection,
        ids: Sequence[int],
        now: int,
        sealed: bool,
        count: int | None,
        age: int | None,
    ) -> None:
        values = {"sealed": sealed, "max_count": count, "max_age": age}
        differs = or_(*(histories.c[name].is_distinct_from(value) for name, value in values.items()))
        writing.restate(self._target, target, histories.c.id.in_(ids) & differs, now, due=0, **values)


def _head(row: Record) -> writing.Head:
    labels, subject = documents.unpack(row.exact)
    settings = {name: getattr(row, name) for name in _SETTINGS}
    return writing.Head(tuple(labels), subject, row.created, settings, row.public_id)


def _load(database: Database, peer: str) -> Position:
    with database.read() as connection:
        kept = connection.execute(select(func.min(cursors.c.position)).where(cursors.c.peer == peer)).scalar()
    position: Position = _POSITION.load(json.loads(kept or "{}"))
    return position


def _save(database: Database, connection: Connection, peer: str, position: Position) -> None:
    row = (peer, json.dumps(_POSITION.dump(position)))
    conflict = "ON CONFLICT (peer) DO UPDATE SET position = excluded.position"
    database.insert(connection, cursors, cursors.c.keys(), [row], conflict)
