"""Writes one registration's entries to a store: a history for each thing, an event for each entry.

A window's place in its history follows from its bounds, so a revision replaces it. Any other entry's place
follows from its sequence number. Either way, an entry that is delivered twice is stored once.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection, or_, select

from thinghistory.core.batch import HistoryBatch
from thinghistory.core.parameters import HistoryParameters, HistoryStoreParameters
from thinghistory.core.table import Array
from thinghistory.core.times import LATEST, span_ns
from thinghistory.store import documents, reading, removal, update_table, writing
from thinghistory.store.history_store import HistoryStore
from thinghistory.store.moments import SERIAL_BITS, moment, moments, rank
from thinghistory.store.records import history_id, number_for
from thinghistory.store.schema import events, histories

ENCODED_AT_ONCE = 256

_IS_SINGLE = events.c.rank % (1 << SERIAL_BITS) != 0


class Mirror:
    def __init__(self, store: HistoryStore, token: str, id: object, parameters: HistoryParameters) -> None:
        self.store = store
        self._database = store.database
        self._token = token
        self._source = number_for(str(id))
        self._wishes = wishes = parameters.history_store_parameters or HistoryStoreParameters()
        self._availability = wishes.availability or 1 + len(wishes.replicas)
        self._owner = {"consumer": documents.storable(token), "node": store.node}
        self._settings = {
            "sealed": False,
            "source": self._source,
            "max_count": parameters.max_count or None,
            "max_age": span_ns(parameters.max_age) or None,
            "update_table": wishes.update_table_name,
        }
        self._mine = (histories.c.consumer == self._owner["consumer"]) & (histories.c.node == store.node)
        self._ids: dict[str, str] = {}

    def open(self) -> None:
        """Reopens the token's histories, and gives them this registration's limits and replicas."""
        self.store.replicate_to(self._wishes.replicas, token=self._token)
        differs = or_(*(histories.c[name].is_distinct_from(value) for name, value in self._settings.items()))
        with self._database.write() as connection:
            if self._wishes.update_table_name:
                update_table.ensure(self._database, connection, self._wishes.update_table_name)
            if connection.execute(select(histories.c.id).where(self._mine, differs).limit(1)).first():
                self._claim(connection, self._mine & differs)
        self.store.changed()

    def _claim(self, connection: Connection, which: Any, **more: Any) -> None:
        others = select(events.c.time_ns).where(
            events.c.hid == histories.c.id, events.c.source != self._source
        )
        latest = others.where(_IS_SINGLE).order_by(events.c.time.desc(), events.c.rank.desc()).limit(1)
        now = self.store.now_ns() // 10**6
        values = {**self._settings, **more, "inherited": latest.scalar_subquery(), "due": 0}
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
        arrays = {"time_ns": times, "rank": ranks, "source": sources, "span": spans}
        columns: dict[str, list[Any]] = {name: array.tolist() for name, array in arrays.items()}
        columns |= {name: [value] * len(things) for name, value in self._record_fields(now).items()}
        columns["time"] = moments(times)
        columns["body"], columns["exact"] = _documents(batch)
        with self._database.write() as connection:
            locked = self._open_histories(connection, set(things), now // 10**6)
            columns["hid"] = list(map({thing: history.id for thing, history in locked.items()}.get, things))
            keep = _newest_only(sources, ranks, times, np.array(columns["hid"]))
            keep[list(self._replayed(connection, locked, batch, ~whole))] = False
            if not keep.all():
                columns = {name: list(compress(column, keep.tolist())) for name, column in columns.items()}
            if keep.any():
                ids = writing.append(self._database, connection, columns, now // 10**6)
                if self._wishes.update_table_name:
                    update_table.report(self._database, connection, events.c.id.between(ids[0], ids[-1]))
        self.store.changed()

    def _record_fields(self, now: int) -> dict[str, Any]:
        life = span_ns(self._wishes.expires_after)
        return {
            "expires": min(now + life, LATEST) if life else None,
            "priority": self._wishes.priority,
            "availability": self._availability,
            "node": self.store.node,
        }

    def _open_histories(
        self, connection: Connection, things: set[str], now: int
    ) -> dict[str, writing.Locked]:
        """Each thing's history."""

        def head_of(public_id: str) -> writing.Head:
            thing = named[public_id]
            settings = {**self._owner, **self._settings, "thing": documents.storable(thing)}
            return writing.Head((self._token, thing, self.store.node), None, now, settings, public_id)

        for thing in things - self._ids.keys():
            self._ids[thing] = history_id((self._token, thing, self.store.node))
        named = {self._ids[thing]: thing for thing in things}
        locked = writing.open_histories(self._database, connection, named, head_of)
        for history in locked.values():
            if history.sealed or history.source != self._source:  # sealed or logged to by hand
                self._claim(connection, histories.c.id == history.id, **head_of(history.public_id).settings)
        return {named[public_id]: history for public_id, history in locked.items()}

    def _replayed(
        self, connection: Connection, locked: dict[str, writing.Locked], batch: HistoryBatch, single: Array
    ) -> Iterator[int]:
        """The single entries that an earlier registration of the token has stored already.

        A token that is registered again gets the available history again, under new sequence numbers.
        """
        bounds = [history.inherited for history in locked.values() if history.inherited is not None]
        indexes = np.flatnonzero(single & (batch.times_ns <= max(bounds, default=-LATEST)))
        suspects = defaultdict(list)
        for index, entry in zip(indexes.tolist(), batch[indexes], strict=True):
            suspects[entry.thing].append((index, entry))
        for thing, entries in suspects.items():
            stored = self._stored(connection, locked[thing], [entry.time_ns for _, entry in entries])
            yield from (index for index, entry in entries if _same(entry.values) in stored[entry.time_ns])

    def _stored(
        self, connection: Connection, history: writing.Locked, times: list[int]
    ) -> dict[int, set[bytes]]:
        query = reading.EVENTS.where(
            events.c.hid == history.id,
            events.c.time.between(moment(min(times)), moment(max(times))),
            events.c.source != self._source,
            _IS_SINGLE,
        )
        stored = defaultdict(set)
        for row in connection.execute(query):
            stored[row.time_ns].add(_same(documents.decode(row.body, row.exact)))
        return stored


def _same(values: Any) -> bytes:
    """Equal for equal values, NaN included, in any order of keys."""
    return orjson.dumps(orjson.loads(documents.encode(values)[0]), option=orjson.OPT_SORT_KEYS)


def _documents(batch: HistoryBatch) -> tuple[list[str], list[bytes | None]]:
    bodies: list[str] = []
    exact: list[bytes | None] = []
    for page in writing.pages(map(attrgetter("values"), batch), ENCODED_AT_ONCE):
        its_bodies, its_exact = documents.encode_all(page)
        bodies += its_bodies
        exact += its_exact
    return bodies, exact


def _newest_only(*place: Array) -> Array:
    """Which rows are the last for their place."""
    order = np.lexsort(place)
    keep = np.ones(len(order), bool)
    keep[order[:-1]] = np.any([np.diff(column[order]) != 0 for column in place], axis=0)
    return keep
