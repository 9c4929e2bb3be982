"""Writes one registration's entries to a store: a history for each thing, an event for each entry.

A window's place in its history follows from its bounds, so a revision replaces it. Any other entry's place
follows from its sequence number. Either way, an entry that is delivered twice is stored once.
"""

from itertools import batched, compress
from typing import Any

import numpy as np
from sqlalchemy import BigInteger, Connection, case, literal, or_, select

from thinghistory.core.columnar.arrays import Array
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.parameters import HistoryParameters, HistoryStoreParameters
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.instants import LATEST
from thinghistory.store import documents, removal, update_table, writing
from thinghistory.store.history_store import HistoryStore
from thinghistory.store.mirroring.repeats import Repeats
from thinghistory.store.moments import moments, rank
from thinghistory.store.records import history_id, number_for
from thinghistory.store.schema import events, histories

ENCODED_AT_ONCE = 256


class Mirror:
    """The entries up to the sequence number `seeded` may be the available history, given again."""

    def __init__(
        self, store: HistoryStore, token: str, id: object, parameters: HistoryParameters, seeded: int = 0
    ) -> None:
        self.store = store
        self._database = store.database
        self._token = token
        self._source = number_for(str(id))
        self._store_options = store_options = parameters.history_store_parameters or HistoryStoreParameters()
        self._availability = store_options.availability or 1 + len(store_options.replicas)
        self._seeded = seeded
        self._ignores_history = parameters.ignore_existing_history
        self._limited = bool(store_options.expires_after or parameters.max_count or parameters.max_age)
        self._owner = {"consumer": documents.storable(token), "node": store.node}
        self._settings = {
            "sealed": False,
            "source": self._source,
            "copies": self._availability,
            "max_count": parameters.max_count or None,
            "max_age": timedelta_ns(parameters.max_age) or None,
            "update_table": store_options.update_table_name,
        }
        self._mine = (histories.c.consumer == self._owner["consumer"]) & (histories.c.node == store.node)
        self._ids: dict[str, str] = {}  # each thing's history, by its public id

    def open(self) -> None:
        """Reopens the token's histories, and gives them this registration's limits and replicas."""
        differs = or_(*(histories.c[name].is_distinct_from(value) for name, value in self._settings.items()))
        with self._database.write() as connection:
            if self._store_options.update_table_name:
                update_table.ensure(self._database, connection, self._store_options.update_table_name)
            if connection.execute(select(histories.c.id).where(self._mine, differs).limit(1)).first():
                if self._store_options.availability is None:
                    self._offer_to_new_replicas(connection)
                self._claim(connection, self._mine & differs)
        self.store.replicate_to(self._store_options.replicas, token=self._token)
        self.store.changed()

    def _offer_to_new_replicas(self, connection: Connection) -> None:
        """Offers the earlier events to added replicas, since by default an event is kept in every store."""
        copies = self._availability
        fewer = self._mine & (histories.c.copies < copies)
        highest = writing.greater(histories.c.availability, copies)
        writing.restate(self._database, connection, fewer, None, availability=highest)
        its = events.c.hid.in_(select(histories.c.id).where(fewer))
        connection.execute(
            events.update().where(its, events.c.availability < copies).values(availability=copies)
        )

    def _claim(self, connection: Connection, which: Any, **more: Any) -> None:
        times = select(events.c.time_ns).where(events.c.hid == histories.c.id)
        latest = times.order_by(events.c.time.desc(), events.c.rank.desc()).limit(1).scalar_subquery()
        on_taking_over = {"inherited": latest, "seeded": literal(self._seeded, BigInteger), "written": None}
        values = {**self._settings, **more, "due": 0} | {
            name: case((histories.c.source == self._source, histories.c[name]), else_=value)
            for name, value in on_taking_over.items()
        }
        now = self.store.now_ns() // 10**6
        writing.restate(self._database, connection, which, now, **values)

    def seal(self) -> None:
        with self._database.write() as connection:
            now = self.store.now_ns() // 10**6
            writing.restate(self._database, connection, self._mine, now, sealed=True)
        self.store.changed()

    def delete(self) -> None:
        with self._database.write() as connection:
            removal.delete_histories(self._database, connection, self._mine)
        self.store.changed()

    def write(self, batch: HistoryBatch) -> None:
        """Stores the entries, all or none."""
        now = self.store.now_ns()
        things: list[str] = batch.things.tolist()
        times = batch.times_ns
        spans = batch.ends_ns - times
        whole = (spans > 0) & ~batch.partial & ~batch.initial
        ranks = rank(times, np.where(whole, 0, batch.sequences).astype(np.int64))
        sources = np.where(whole, spans, self._source)
        arrays = {"time_ns": times, "rank": ranks, "span": spans}
        columns: dict[str, list[Any]] = {name: array.tolist() for name, array in arrays.items()}
        columns |= {name: [value] * len(things) for name, value in self._record_fields(now).items()}
        columns["time"] = moments(times)
        columns["body"], columns["exact"] = _documents(batch)
        with self._database.write() as connection:
            locked = self._open_histories(connection, set(things), now // 10**6)
            repeats = Repeats(connection, batch, things, locked)
            # Such a window adds to an earlier registration's, and cannot replace it.
            if self._ignores_history:
                sources[repeats.inherited()] = self._source
            columns["source"] = sources.tolist()
            columns["hid"] = [locked[thing].id for thing in things]
            keep = _newest_only(sources, ranks, times, np.array(columns["hid"]))
            replaced = ~keep & ~batch.revised
            removed = list(repeats.removed(ranks, sources))
            keep[removed] = replaced[removed] = False
            for index, rest in repeats.replayed(keep & ~whole):
                keep[index] = bool(rest)
                columns["body"][index], columns["exact"][index] = documents.encode(rest)
            # A window's first entry is stored even if this batch revises it, so that the view shows that.
            self._append(connection, columns, replaced, now // 10**6, revise=False)
            self._append(connection, columns, keep, now // 10**6, revise=True)
            if self._limited:
                its = self._database.among(histories.c.id, [history.id for history in locked.values()])
                written = writing.greater(histories.c.written, literal(int(batch.sequences[-1]), BigInteger))
                connection.execute(histories.update().where(its).values(written=written))
        self.store.changed()

    def _append(
        self, connection: Connection, columns: dict[str, list[Any]], keep: Array, now: int, *, revise: bool
    ) -> None:
        if keep.any():
            if not keep.all():
                columns = {name: list(compress(column, keep.tolist())) for name, column in columns.items()}
            ids = writing.append(self._database, connection, columns, now, revise=revise)
            if self._store_options.update_table_name:
                update_table.report(self._database, connection, events.c.id.between(ids[0], ids[-1]))

    def _record_fields(self, now: int) -> dict[str, Any]:
        life = timedelta_ns(self._store_options.expires_after)
        return {
            "expires": min(now + life, LATEST) if life else None,
            "priority": self._store_options.priority,
            "availability": self._availability,
            "node": self.store.node,
        }

    def _open_histories(
        self, connection: Connection, things: set[str], now: int
    ) -> dict[str, writing.Locked]:
        """Returns each thing's history."""

        def head_of(public_id: str) -> writing.Head:
            thing = named[public_id]
            settings = {**self._owner, **self._settings, "thing": documents.storable(thing)}
            return writing.Head((self._token, thing, self.store.node), None, now, settings, public_id)

        for thing in things - self._ids.keys():
            self._ids[thing] = history_id((self._token, thing, self.store.node))
        named = {self._ids[thing]: thing for thing in things}
        locked = writing.open_histories(self._database, connection, named, head_of)
        for history in list(locked.values()):
            if history.sealed or history.source != self._source:  # sealed or logged to by hand
                self._claim(connection, histories.c.id == history.id, **head_of(history.public_id).settings)
                locked |= writing.lock(self._database, connection, [history.public_id])
        return {named[public_id]: history for public_id, history in locked.items()}


def _documents(batch: HistoryBatch) -> tuple[list[str], list[bytes | None]]:
    bodies: list[str] = []
    exact: list[bytes | None] = []
    for page in batched(batch.iter_values(), ENCODED_AT_ONCE, strict=False):
        its_bodies, its_exact = documents.encode_all(page)
        bodies += its_bodies
        exact += its_exact
    return bodies, exact


def _newest_only(*place: Array) -> Array:
    """Returns the rows that are the last for their place."""
    order = np.lexsort(place)
    keep = np.ones(len(order), bool)
    keep[order[:-1]] = np.any([np.diff(column[order]) != 0 for column in place], axis=0)
    return keep
