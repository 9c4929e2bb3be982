"""Deletes events: those of deleted histories, and those past their expiry, `max_count` or `max_age`.

Digests and update tables learn of it in the same transaction, and replicas from the change feed.
"""

from collections import Counter
from collections.abc import Iterator

from sqlalchemy import BigInteger, Connection, bindparam, case, func, literal, or_, select

from thinghistory.store import update_table, writing
from thinghistory.store.databases.database import PAGE, Database, Sql, pairs
from thinghistory.store.digests import catalog
from thinghistory.store.digests.run import Run
from thinghistory.store.moments import moment
from thinghistory.store.schema import ORDER, chosen, deletions, events, histories, refill

MOST_AT_ONCE = 20_000

_CHOSEN = select(chosen.c.id)
_EARLIEST = select(
    select(func.min(events.c.expires)).where(events.c.expires.is_not(None)).scalar_subquery(),
    select(func.min(histories.c.due)).where(histories.c.due.is_not(None)).scalar_subquery(),
)
_OLDEST = (
    select(events.c.id).where(events.c.hid == bindparam("hid")).order_by(*ORDER).limit(bindparam("most"))
)
_AGED = _OLDEST.where(
    events.c.time <= bindparam("moment"), events.c.time_ns + events.c.span <= bindparam("cutoff")
)


def delete_histories(database: Database, connection: Connection, condition: Sql) -> int:
    """Counts them. Nothing may come before this in the transaction."""
    database.lock_digests(connection)
    matching = select(histories.c.id).where(condition).order_by(histories.c.public_id).with_for_update()
    doomed = connection.execute(matching).all()
    if not doomed:
        return 0
    refill(database, connection, chosen, doomed)
    update_table.report(database, connection, events.c.hid.in_(_CHOSEN), removed=True)
    for digest in catalog.load_all(database, connection):
        digest.tables.delete_rows(connection, _CHOSEN)
    _leave_word_for_replicas(database, connection)
    connection.execute(events.delete().where(events.c.hid.in_(_CHOSEN)))
    connection.execute(histories.delete().where(histories.c.id.in_(_CHOSEN)))
    return len(doomed)


def _leave_word_for_replicas(database: Database, connection: Connection) -> None:
    change = database.reserve(connection)
    kept = (histories.c.public_id, literal(change), histories.c.availability, histories.c.consumer)
    rows = connection.execute(select(*kept).where(histories.c.id.in_(_CHOSEN), histories.c.availability > 1))
    conflict = (
        "ON CONFLICT (public_id) DO UPDATE SET change = excluded.change,"
        " consumer = coalesce(excluded.consumer, th_deletions.consumer), availability = CASE WHEN"
        " excluded.availability > th_deletions.availability THEN excluded.availability"
        " ELSE th_deletions.availability END"
    )
    database.insert(connection, deletions, deletions.c.keys(), rows.all(), conflict)


def next_expiry(database: Database) -> int | None:
    """Returns when an event is next due to go, in epoch nanoseconds."""
    with database.read() as connection:
        return min((due for due in connection.execute(_EARLIEST).one() if due is not None), default=None)


def expire(database: Database, now: int) -> int:
    """Removes what is due at `now`, in nanoseconds, and counts it. With nothing due, nothing is written."""
    removed = 0
    while (due := next_expiry(database)) is not None and due <= now:
        with database.write() as connection:
            database.lock_digests(connection)
            removed += _expire_some(database, connection, now)
    return removed


def _expire_some(database: Database, connection: Connection, now: int) -> int:
    expired = select(events.c.id, events.c.hid).where(events.c.expires <= now).limit(MOST_AT_ONCE)
    hids = select(expired.subquery().c.hid)
    limited = select(histories.c.id).where(histories.c.due <= now).limit(PAGE)
    names = select(histories.c.public_id).where(
        or_(histories.c.id.in_(hids), histories.c.id.in_(limited.scalar_subquery()))
    )
    its_names = connection.execute(names).scalars().all()
    locked = {history.id for history in writing.lock(database, connection, its_names).values()}
    # What has expired goes first, since it makes room under `max_count`.
    victims = {event: hid for event, hid in connection.execute(expired) if hid in locked}
    if not victims:
        victims = dict(_over_limits(connection, sorted(locked), now))
    _remove(database, connection, victims, now)
    _set_due(database, connection, locked, recount=not victims)
    return len(victims)


def _over_limits(connection: Connection, hids: list[int], now: int) -> Iterator[tuple[int, int]]:
    room = MOST_AT_ONCE
    limits = select(histories.c.id, histories.c.held - histories.c.max_count, histories.c.max_age)
    for hid, excess, max_age in connection.execute(limits.where(histories.c.id.in_(hids))).all():
        found: set[int] = set()
        if excess is not None and excess > 0:
            found.update(connection.execute(_OLDEST, {"hid": hid, "most": min(excess, room)}).scalars())
        if max_age is not None:
            cutoff = now - max_age
            bounds = {"hid": hid, "most": room, "cutoff": cutoff, "moment": moment(cutoff)}
            found.update(connection.execute(_AGED, bounds).scalars())
        yield from ((event, hid) for event in found)
        room -= len(found)
        if room <= 0:
            return


def _remove(database: Database, connection: Connection, victims: dict[int, int], now: int) -> None:
    if not victims:
        return
    refill(database, connection, chosen, ((event,) for event in victims))
    update_table.report(database, connection, events.c.id.in_(_CHOSEN), removed=True)
    for digest in catalog.load_all(database, connection):
        Run(database, connection, digest).retire_chosen()
    # A time in the future comes from a wrong clock, and says nothing of which entries have been stored.
    past = select(events.c.hid, func.max(events.c.time_ns)).where(
        events.c.id.in_(_CHOSEN), events.c.time_ns <= now
    )
    latest = dict(pairs(connection, past.group_by(events.c.hid)))
    connection.execute(events.delete().where(events.c.id.in_(_CHOSEN)))
    time = bindparam("latest", type_=BigInteger)
    gone = func.coalesce(writing.greater(histories.c.gone, time), histories.c.gone)
    connection.execute(
        histories.update()
        .where(histories.c.id == bindparam("hid"))
        .values(held=histories.c.held - bindparam("count"), gone=gone),
        [
            {"hid": hid, "count": count, "latest": latest.get(hid)}
            for hid, count in Counter(victims.values()).items()
        ],
    )


def _set_due(database: Database, connection: Connection, hids: set[int], *, recount: bool) -> None:
    refill(database, connection, chosen, ((hid,) for hid in hids))
    if recount:  # someone may have deleted events in SQL
        held = select(func.count()).where(events.c.hid == histories.c.id).scalar_subquery()
        overfull = histories.c.id.in_(_CHOSEN) & (histories.c.held > histories.c.max_count)
        connection.execute(histories.update().where(overfull).values(held=held))
    first_end = (
        select(events.c.time_ns + events.c.span)
        .where(events.c.hid == histories.c.id)
        .order_by(*ORDER)
        .limit(1)
        .scalar_subquery()
    )
    due = case(
        (histories.c.held > histories.c.max_count, 0),
        (histories.c.held > 0, writing.aged_at(first_end)),
    )
    connection.execute(histories.update().where(histories.c.id.in_(_CHOSEN)).values(due=due))
