from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
from sqlalchemy import create_engine

from thinghistory.core.entries.batch import HistoryEntry

T0 = 1_714_557_600  # 2024-05-01 10:00:00 UTC


class Clock:
    def __init__(self):
        self.seconds = T0

    def __call__(self):
        return self.seconds * 10**9


def column(name, type, operation, key=None, **more):
    return {"name": name, "type": type, "operation": operation, **({"key": key} if key else {}), **more}


def rows(store, view):
    """A view's rows as tuples in a fixed order, without PublicID, and with times as SQLite has them."""
    found = store.query(f'SELECT * FROM "{view}"')
    return sorted((tuple(map(as_text, list(row.values())[1:])) for row in found), key=repr)


def as_text(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None).isoformat(" ")
    return int(value) if isinstance(value, bool) else value


def values(store, labels):
    return [event.values for event in store.get_history(labels).events]


@contextmanager
def other_program(url):
    """A connection that is none of ours. It commits when the block ends."""
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def execute(url, *statements):
    with other_program(url) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


class Batch:
    """What the mirror reads of a batch, for tests that choose each entry themselves."""

    def __init__(self, entries):
        self._entries = entries
        self.things = np.array([entry.thing for entry in entries], object)
        self.sequences, self.times_ns, self.ends_ns, self.partial, self.initial, self.revised = (
            np.array([getattr(entry, name) for entry in entries])
            for name in ("sequence", "time_ns", "end_ns", "partial", "initial", "revised")
        )

    def iter_values(self):
        return (entry.values for entry in self._entries)

    def __getitem__(self, indexes):
        return [self._entries[index] for index in indexes]


def window(sequence, thing, second, values, flags=0):
    """The entry for the second that starts `second` after T0."""
    return HistoryEntry(sequence, thing, (T0 + second) * 10**9, (T0 + second + 1) * 10**9, values, flags)
