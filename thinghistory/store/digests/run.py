"""A digest's run: it takes the next changes from the feed, and leaves what one fresh run would.

New and late events are merged into a history's summary. A history is summarized anew when that cannot be
done: a digested event was revised, or the `eventFilter` now starts elsewhere. Expired events take part in
that through their own summary, which is made just before they go.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Text, cast, exists, func, literal_column, not_, select, true
from sqlalchemy.exc import OperationalError

from thinghistory.store import filters, writing
from thinghistory.store.database import Database, Sql
from thinghistory.store.digests.catalog import Digest
from thinghistory.store.digests.rows import Digested, Rows
from thinghistory.store.digests.summary import NO_START, Plan, Scope, Summary, earlier, place, scopes, unpack
from thinghistory.store.digests.tables import HID, RETIRED, STALE, TOTAL
from thinghistory.store.moments import AFTER_ALL, BEFORE_ALL
from thinghistory.store.schema import chosen, digests, events, histories, refill


class Change(NamedTuple):
    """The new events of one history."""

    hid: int
    earliest: Any = AFTER_ALL
    latest: Any = BEFORE_ALL
    first_born: int | None = None
    events: int = 0
    last_id: int = 0


class Run:
    """One transaction's work on a digest, under `lock_digests`."""

    def __init__(self, database: Database, connection: Connection, digest: Digest) -> None:
        self._database = database
        self._connection = connection
        self._digest = digest
        self._definition = definition = digest.definition
        self._mark = self._top = digest.mark
        self._only_chosen = False
        self._rows = Rows(database, connection, digest.tables)
        self._wanted: Sql = (
            true() if definition.filter is None else filters.history_condition(database, definition.filter)
        )
        # Only by this key can a history come to match the filter, or cease to.
        self._wavering = '"lastupdated"' in json.dumps(definition.filter)

    def advance(self, horizon: int, batchsize: int) -> dict[str, Any]:
        """Digests up to `batchsize` events, of those with an id up to `horizon`."""
        changes, complete = self._changes(max(horizon, self._mark), batchsize)
        if self._wavering:
            unwanted = select(histories.c.id).where(histories.c.change > self._mark, not_(self._wanted))
            self._digest.tables.delete_rows(self._connection, unwanted)
        self._database.follow_indexes(self._connection)
        self._plan = self._make_plan()
        for page in writing.pages(sorted(changes)):
            self._digest_page([changes[hid] for hid in page])
        self._connection.execute(
            digests.update().where(digests.c.key == self._definition.name.lower()).values(mark=self._top)
        )
        return {
            "allEventsProcessed": complete,
            "totalNewRowsCount": max(self._rows.new_rows, 0),
            "totalValueCount": self._rows.values,
            "rejected": self._rows.rejected,
        }

    def retire_chosen(self) -> None:
        """Keeps what the events in `chosen`, which are about to expire, have added to the digest."""
        going = events.c.id.in_(select(chosen.c.id))
        digested = self._grouped(self._events().where(going, events.c.id <= self._mark))
        revised = select(events.c.hid).where(going, events.c.id > self._mark, events.c.born <= self._mark)
        outdated = set(self._connection.execute(revised).scalars())
        self._only_chosen = True
        self._plan = self._make_plan()
        for hids in writing.pages(sorted(digested.keys() | outdated)):
            page = [each for each, _ in self._load(hids) if each.before is not None]
            changes = [digested.get(each.hid) or Change(each.hid) for each in page]
            self._set_scopes(
                [
                    Scope(each.hid, change.earliest, change.latest, 0, *_start(each.before))
                    for each, change in zip(page, changes, strict=True)
                ]
            )
            summaries = self._summarize()
            for each in page:
                each.retired = self._plan.merge(each.retired, summaries[each.hid])
                each.stale = each.stale or each.hid in outdated
            self._rows.write_retired(page)
            self._rows.write_children(self._plan, {each.hid: each.public_id for each in page}, retired=True)
            if stale := [each.hid for each in page if each.hid in outdated]:
                writing.restate(self._database, self._connection, histories.c.id.in_(stale), None)

    def _make_plan(self, wide: bool = False) -> Plan:
        return Plan(self._database, self._definition, self._top, only_chosen=self._only_chosen, wide=wide)

    def _events(self) -> Select[Any]:
        return select(events.c.hid, events.c.time, events.c.born, events.c.id)

    def _grouped(self, query: Select[Any]) -> dict[int, Change]:
        each = query.subquery().c
        bounds = func.min(each.time), func.max(each.time), func.min(each.born)
        grouped = select(each.hid, *bounds, func.count(), func.max(each.id)).group_by(each.hid)
        return {each.hid: each for each in map(Change._make, self._connection.execute(grouped).all())}

    def _changes(self, horizon: int, batchsize: int) -> tuple[dict[int, Change], bool]:
        """Also sets how far this run goes, and tells whether that is all the way."""
        changed = select(histories.c.id).where(histories.c.change > self._mark, self._wanted)
        pending = self._events().where(events.c.id <= horizon).order_by(events.c.id)
        more = pending.where(exists().where(histories.c.id == events.c.hid, self._wanted)).limit(1)
        if self._definition.filter is not None:
            pending = pending.where((events.c.hid + literal_column("0")).in_(changed))
        changes = self._grouped(pending.where(events.c.id > self._mark).limit(batchsize))
        last = max((change.last_id for change in changes.values()), default=0)
        complete = (
            sum(change.events for change in changes.values()) < batchsize
            or self._connection.execute(more.where(events.c.id > last)).first() is None
        )
        self._top = horizon if complete else last
        restated = changed.where(histories.c.restated.between(self._mark + 1, self._top))
        for hid in self._connection.execute(restated).scalars().all():
            if hid not in changes:
                changes[hid] = Change(hid)
        return changes, complete

    def _load(self, hids: list[int]) -> list[tuple[Digested, int]]:
        """Each history, with the change that made it."""
        main = self._digest.tables.main
        query = (
            select(histories.c.id, histories.c.public_id, cast(histories.c.labels, Text), histories.c.sealed)
            .add_columns(main.c[TOTAL], main.c[RETIRED], main.c[STALE], histories.c.born)
            .outerjoin_from(histories, main, main.c[HID] == histories.c.id)
            .where(histories.c.id.in_(hids))
            .order_by(histories.c.id)
        )
        found = self._connection.execute(query).all()
        return [
            (Digested(hid, public_id, labels, sealed, unpack(total), unpack(retired), bool(stale)), born)
            for hid, public_id, labels, sealed, total, retired, stale, born in found
        ]

    def _digest_page(self, changes: list[Change]) -> None:
        page: dict[int, Digested] = {}
        bounds: dict[int, Scope] = {}
        for change, (each, born) in zip(changes, self._load([c.hid for c in changes]), strict=True):
            revised = change.first_born is not None and change.first_born <= self._mark
            missed = each.before is None and born <= self._mark
            searched = self._definition.event_filter is not None and not self._wavering
            each.stale = each.stale or revised or (missed and not searched)
            page[each.hid] = each
            bounds[each.hid] = Scope(each.hid, change.earliest, change.latest, self._mark)
            if each.stale:
                bounds[each.hid] = _whole(each.hid)
        if self._definition.event_filter is not None:
            self._find_starts(page, bounds)
        self._set_scopes(list(bounds.values()))
        for hid, summary in self._summarize().items():
            each = page[hid]
            each.total = self._plan.merge(each.retired if each.stale else each.before, summary)
        self._rows.write_main(self._plan, list(page.values()))
        if stale := [each.hid for each in page.values() if each.stale and each.before is not None]:
            self._rows.clear_children(stale)
        self._rows.write_children(self._plan, {each.hid: each.public_id for each in page.values()})

    def _find_starts(self, page: dict[int, Digested], bounds: dict[int, Scope]) -> None:
        """Narrows each scope to its start, and drops the histories that have none."""
        self._set_scopes(list(bounds.values()))
        dropped = []
        for hid, found in self._plan.starts(self._connection).items():
            each = page[hid]
            known = each.retired if each.stale else each.before
            old = known[0] if known else None
            start = earlier(old, found) if old and found else old or found
            if start is None:
                dropped += [hid] if each.before else []
                del page[hid], bounds[hid]
                continue
            if start != old and self._mark:
                each.stale, bounds[hid] = True, _whole(hid)
            bounds[hid] = Scope(*bounds[hid][:4], *place(start))
        if dropped:
            self._digest.tables.delete_rows(self._connection, dropped)

    def _set_scopes(self, rows: Sequence[Scope]) -> None:
        refill(self._database, self._connection, scopes, rows)

    def _summarize(self) -> dict[int, Summary]:
        try:
            return self._plan.summarize(self._connection)
        except OperationalError as error:
            if str(error.orig) != "integer overflow":
                raise
            return self._make_plan(wide=True).summarize(self._connection)


def _whole(hid: int) -> Scope:
    return Scope(hid, BEFORE_ALL, AFTER_ALL, 0)


def _start(summary: Summary | None) -> tuple[int, int, int]:
    return place(summary[0]) if summary and summary[0] else NO_START
