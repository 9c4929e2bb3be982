"""The events that a run reads: a temporary table for queries to join, with a row for each history."""

from collections.abc import Sequence

import attrs
import sqlalchemy as sa
from sqlalchemy import Connection, FromClause

from thinghistory.store.databases.database import Database, Sql
from thinghistory.store.digests.summary import Place
from thinghistory.store.moments import moments
from thinghistory.store.schema import Int, Moment, refill

BEFORE_ALL, AFTER_ALL = -(2**63), 2**63 - 1
NO_START = Place(BEFORE_ALL, 0, 0)

scopes = sa.Table(
    "th_scopes",
    sa.MetaData(),
    sa.Column("hid", Int, primary_key=True, autoincrement=False),
    sa.Column("earliest", Moment),
    sa.Column("latest", Moment),
    *(sa.Column(name, Int) for name in ("after", *Place._fields)),
    prefixes=["TEMPORARY"],
)


@attrs.define
class Scope:
    """The events of one history that a run has to read.

    They lie from the microsecond of `earliest` to that of `latest`, have an id above `after`, and are placed
    at or after the `start` that the digest's `eventFilter` gives.
    """

    hid: int
    earliest: int = BEFORE_ALL
    latest: int = AFTER_ALL
    after: int = 0
    start: Place = NO_START


def set_scopes(database: Database, connection: Connection, given: Sequence[Scope]) -> None:
    times = moments([each.earliest for each in given]), moments([each.latest for each in given])
    rows = (
        (each.hid, earliest, latest, each.after, *each.start)
        for each, earliest, latest in zip(given, *times, strict=True)
    )
    refill(database, connection, scopes, rows)


def within(table: FromClause, top: int, *, from_start: bool) -> Sql:
    """Returns SQL for whether an event of `table` is in its history's scope, with an id up to `top`."""
    # Adding 0 keeps the database on the index by place, which holds the id as well.
    change = table.c.id + sa.literal_column("0")
    terms = [
        table.c.hid == scopes.c.hid,
        table.c.time.between(scopes.c.earliest, scopes.c.latest),
        change > scopes.c.after,
        change <= top,
    ]
    if from_start:
        terms.append(sa.tuple_(*table.c[Place._fields]) >= sa.tuple_(*scopes.c[Place._fields]))
    return sa.and_(*terms)
