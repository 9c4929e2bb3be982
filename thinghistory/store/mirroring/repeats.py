"""Finds the entries that a mirror has stored before, where their place in the history does not show it.

A token that is registered again gets the available history again, under new sequence numbers. And an event
that a limit has removed leaves its place free, though digests still count it. Neither is stored twice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from operator import attrgetter
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection

from thinghistory.core.columnar.arrays import Array
from thinghistory.core.entries.batch import HistoryBatch, json_bytes
from thinghistory.store import documents, reading
from thinghistory.store.databases.database import PAGE, Record
from thinghistory.store.moments import moment
from thinghistory.store.schema import events
from thinghistory.store.writing import Locked

NEVER = -(2**63)


class Repeats:
    """Looks at one batch. `things` has each entry's thing, and `histories` each thing's history."""

    def __init__(
        self, connection: Connection, batch: HistoryBatch, things: list[str], histories: Mapping[str, Locked]
    ) -> None:
        self._connection = connection
        self._batch = batch
        self._histories = histories
        self._things = things

    def inherited(self) -> Array:
        """Returns which entries lie within the time that earlier registrations have written."""
        return self._up_to("inherited", self._batch.times_ns)

    def _up_to(self, column: str, values: Array) -> Array:
        """Returns which entries have a value no higher than that column of their history."""
        known = list(map(attrgetter(column), self._histories.values()))
        if known.count(None) == len(known):
            return np.zeros(len(values), bool)
        bounds = dict(
            zip(self._histories, (NEVER if bound is None else bound for bound in known), strict=True)
        )
        return values <= np.fromiter(map(bounds.__getitem__, self._things), np.int64, len(values))

    def removed(self, ranks: Array, sources: Array) -> Iterator[int]:
        """Yields the entries whose event has been stored, and has expired or been pushed out since."""
        batch = self._batch
        old = self._up_to("gone", batch.times_ns)
        if not old.any():
            return
        again = (
            batch.revised | self._up_to("seeded", batch.sequences) | self._up_to("written", batch.sequences)
        )
        for thing, indexes in self._by_thing(old).items():
            places = zip(*(each[indexes].tolist() for each in (batch.times_ns, ranks, sources)), strict=True)
            its_places = dict(zip(indexes, places, strict=True))
            suspects = [index for index in indexes if again[index]]
            taken = {(row.time_ns, row.rank, row.source) for row in self._stored(thing, suspects)}
            taken |= {its_places[index] for index in indexes if not again[index]}
            yield from (index for index in suspects if its_places[index] not in taken)

    def replayed(self, single: Array) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields the single entries that an earlier registration may have stored, with what is missing."""
        batch = self._batch
        suspects = single & ~batch.initial & self.inherited()
        for thing, indexes in self._by_thing(suspects & self._up_to("seeded", batch.sequences)).items():
            rows = [
                row for row in self._stored(thing, indexes) if row.source != self._histories[thing].source
            ]
            windows = {(row.time_ns, row.time_ns + row.span) for row in rows if row.span}
            stored = Counter(
                _sample(row.time_ns, key, value)
                for row in rows
                if not row.span
                for key, value in documents.decode(row.body, row.exact).items()
            )
            for index, entry in zip(indexes, batch[np.array(indexes)], strict=True):
                if (entry.time_ns, entry.end_ns) in windows:
                    yield index, {}
                elif entry.time_ns == entry.end_ns:
                    yield index, _not_among(stored, entry.time_ns, entry.values)

    def _by_thing(self, which: Array) -> dict[str, list[int]]:
        indexes = defaultdict(list)
        for index in np.flatnonzero(which).tolist():
            indexes[self._things[index]].append(index)
        return indexes

    def _stored(self, thing: str, indexes: Sequence[int]) -> Iterator[Record]:
        """Yields the thing's events at the times of these entries."""
        query = reading.EVENTS.add_columns(events.c.span).where(events.c.hid == self._histories[thing].id)
        for page in batched(
            set(map(moment, self._batch.times_ns[list(indexes)].tolist())), PAGE, strict=False
        ):
            yield from self._connection.execute(query.where(events.c.time.in_(page))).all()


def _not_among(stored: Counter[bytes], time_ns: int, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values that are not stored yet. Each stored copy cancels one duplicate."""
    rest = {}
    for key, value in values.items():
        sample = _sample(time_ns, key, value)
        if stored[sample]:
            stored[sample] -= 1
        else:
            rest[key] = value
    return rest


def _sample(time_ns: int, key: str, value: Any) -> bytes:
    """Returns an identity that is equal for equal values, NaN included, in any order of keys."""
    searchable = orjson.loads(documents.encode({key: value})[0])
    return json_bytes([time_ns, searchable], orjson.OPT_SORT_KEYS)
