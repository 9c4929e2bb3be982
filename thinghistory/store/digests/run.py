"""A digest's run: it applies the next changes from the feed, with the same result as a fresh run.

New and late events are merged into a history's summary. The summary is *stale* when that cannot be done: a
digested event was revised, or the `eventFilter` now starts elsewhere. The history is then read again, from
where it is `Settled`. Expired events take part through their own summary, which is made just before they go.
"""

import json
from collections.abc import Sequence
from itertools import batched
from typing import Any

import attrs
from sqlalchemy import Connection, Select, literal_column, not_, select, true

from thinghistory.store import filters, writing
from thinghistory.store.databases.database import PAGE, Database, Sql, pairs
from thinghistory.store.digests.catalog import Digest
from thinghistory.store.digests.plan import Change, Plan
from thinghistory.store.digests.rows import Digested, DigestRows
from thinghistory.store.digests.scopes import AFTER_ALL, BEFORE_ALL, Scope, scopes, set_scopes
from thinghistory.store.digests.summary import START, Settled, Summary, earlier, place_of
from thinghistory.store.schema import chosen, digests, events, histories

UNSETTLED = 500  # the events before a revised one that are expected to be revised too


class Run:
    """One transaction's work on a digest, under `lock_digests`."""

    def __init__(self, database: Database, connection: Connection, digest: Digest) -> None:
        self._database = database
        self._connection = connection
        self._tables = digest.tables
        self._definition = definition = digest.definition
        self._mark = digest.mark
        self._rows = DigestRows(database, connection, digest.tables)
        self._wanted: Sql = (
            true() if definition.filter is None else filters.history_condition(database, definition.filter)
        )
        # Only by this key can a history come to match the filter, or cease to.
        self._wavering = '"lastupdated"' in json.dumps(definition.filter)

    def advance(self, horizon: int, batchsize: int) -> dict[str, Any]:
        """Digests up to `batchsize` events, of those with an id up to `horizon`."""
        horizon = max(horizon, self._mark)
        changed = select(histories.c.id).where(histories.c.change > self._mark)
        if self._wavering:
            self._tables.delete_rows(self._connection, changed.where(not_(self._wanted)))
        top, its = self._batch(changed, horizon, batchsize)
        restated = changed.where(histories.c.restated.between(self._mark + 1, top), self._wanted)
        eventless = set(self._connection.execute(restated).scalars().all())
        self._prepare(top, only_chosen=False)
        for changes in self._plan.changes(self._connection, events.c.id.between(self._mark + 1, top) & its):
            eventless.difference_update(change.hid for change in changes)
            self._digest_page(changes)
        for hids in batched(sorted(eventless), PAGE, strict=False):
            self._digest_page([_no_change(hid) for hid in hids])
        its_row = digests.c.key == self._definition.name.lower()
        self._connection.execute(digests.update().where(its_row).values(mark=top))
        return {
            "allEventsProcessed": top == horizon,
            "totalNewRowsCount": max(self._rows.new_rows, 0),
            "totalValueCount": self._rows.values,
            "rejected": self._rows.rejected,
        }

    def retire_chosen(self) -> None:
        """Keeps what the events in `chosen`, which are about to expire, have added to the digest."""
        going = events.c.id.in_(select(chosen.c.id))
        revised = select(events.c.hid).where(going, events.c.id > self._mark, events.c.born <= self._mark)
        outdated = set(self._connection.execute(revised).scalars())
        self._prepare(self._mark, only_chosen=True)
        for changes in self._plan.changes(self._connection, going & (events.c.id <= self._mark)):
            self._retire_page(changes, outdated)
            outdated.difference_update(change.hid for change in changes)
        for hids in batched(sorted(outdated), PAGE, strict=False):
            self._retire_page([_no_change(hid) for hid in hids], outdated)

    def _prepare(self, top: int, *, only_chosen: bool) -> None:
        self._plan = Plan(self._database, self._definition, top, only_chosen=only_chosen)
        self._set_scopes([])  # SQLite may abort a query during which a temporary table is created

    def _batch(self, changed: Select[Any], horizon: int, batchsize: int) -> tuple[int, Sql]:
        """Returns the id up to which this run goes, and which of the events up to there are the digest's."""
        top = self._end_of_batch(true(), horizon, batchsize)
        others = changed.where(histories.c.born <= top, not_(self._wanted))
        if self._connection.execute(others.limit(1)).first() is None:
            return top, true()
        # Adding 0 has the events read in the order of their ids, and not history by history.
        its = (events.c.hid + literal_column("0")).in_(changed.where(self._wanted))
        return horizon if top == horizon else self._end_of_batch(its, horizon, batchsize), its

    def _end_of_batch(self, its: Sql, horizon: int, batchsize: int) -> int:
        """Returns the id just before the first event that does not fit, or else `horizon`."""
        pending = select(events.c.id).where(events.c.id.between(self._mark + 1, horizon), its)
        beyond = self._connection.execute(pending.order_by(events.c.id).offset(batchsize).limit(1)).scalar()
        return horizon if beyond is None else int(beyond) - 1

    def _digest_page(self, changes: list[Change]) -> None:
        self._database.follow_indexes(self._connection)
        page = self._rows.load([change.hid for change in changes])
        # With an `eventFilter`, a history has no row because none of its digested events matched.
        searched = self._definition.event_filter is not None and not self._wavering
        for change in changes:
            each = page[change.hid]
            revised = change.first_born is not None and change.first_born <= self._mark
            missed = each.before is None and each.born <= self._mark and not searched
            if each.settled and change.earliest < each.settled.until:
                each.settled = None
            if each.stale or revised or missed:
                each.read_again()
            else:
                each.scope = Scope(each.hid, change.earliest, change.latest, self._mark)
                each.totals = change.totals
        if self._definition.event_filter is not None:
            self._find_starts(page)
        stale = [change for change in changes if change.hid in page and page[change.hid].stale]
        if stale and not self._tables.children:  # whose rows are made from the whole history anyway
            self._settle(page, stale)
        for hid, summary in self._summarize(list(page.values())).items():
            page[hid].total = self._plan.merge(page[hid].base, summary)
        self._rows.write_main(self._plan, list(page.values()))
        self._rows.write_children(self._plan, page)

    def _find_starts(self, page: dict[int, Digested]) -> None:
        """Narrows each scope to its start, and drops the histories that have none."""
        self._set_scopes([each.scope for each in page.values()])
        dropped = []
        for hid, found in self._plan.starts(self._connection).items():
            each = page[hid]
            old = each.base[START] if each.base else None
            start = earlier(old, found) if old and found else old or found
            if start is None:
                dropped += [hid] if each.before else []
                del page[hid]
                continue
            if start != old and self._mark:
                each.settled = None
                each.read_again()
            each.scope.start = place_of(start)
        if dropped:
            self._tables.delete_rows(self._connection, dropped)

    def _settle(self, page: dict[int, Digested], stale: list[Change]) -> None:
        """Takes the events that lie well before a change out of their scope, and into a summary to keep."""
        self._set_scopes([attrs.evolve(page[change.hid].scope, latest=change.earliest) for change in stale])
        times = select(events.c.time_ns).where(self._plan.within(events)).order_by(events.c.time.desc())
        found = select(scopes.c.hid, times.offset(UNSETTLED).limit(1).correlate(scopes).scalar_subquery())
        ends = {hid: time // 1000 * 1000 for hid, time in pairs(self._connection, found) if time is not None}
        self._set_scopes([attrs.evolve(page[hid].scope, latest=end - 1) for hid, end in ends.items()])
        totals = self._plan.totals(self._connection)
        for hid, summary in self._plan.summaries(self._connection, totals).items():
            page[hid].settled = Settled(ends[hid], self._plan.merge(page[hid].base, summary))
            page[hid].scope.earliest = ends[hid]

    def _retire_page(self, changes: list[Change], outdated: set[int]) -> None:
        """Keeps what a page of expiring events has added.

        The `outdated` histories lose an event whose latest revision has not been digested.
        """
        self._database.follow_indexes(self._connection)
        known = self._rows.load([change.hid for change in changes])
        page = {}
        for change in changes:
            each = known[change.hid]
            if each.before is None:
                continue
            page[each.hid] = each
            each.scope, each.totals = Scope(each.hid, change.earliest, change.latest), change.totals
            if each.before[START]:
                each.scope.start = place_of(each.before[START])
            if each.hid in outdated or (each.settled and change.latest >= each.settled.until):
                each.settled = None
            each.stale |= each.hid in outdated
        for hid, summary in self._summarize(list(page.values())).items():
            page[hid].retired = self._plan.merge(page[hid].retired, summary)
        self._rows.write_retired(self._plan, page)
        if stale := outdated & page.keys():
            writing.restate(self._database, self._connection, histories.c.id.in_(stale), None)

    def _summarize(self, page: list[Digested]) -> dict[int, Summary]:
        """Leaves the page's scopes set."""
        totals = {each.hid: each.totals for each in page if each.totals is not None}
        if lacking := [each.scope for each in page if each.totals is None]:
            self._set_scopes(lacking)
            totals |= self._plan.totals(self._connection)
        self._set_scopes([each.scope for each in page])
        return self._plan.summaries(self._connection, totals)

    def _set_scopes(self, given: Sequence[Scope]) -> None:
        set_scopes(self._database, self._connection, given)


def _no_change(hid: int) -> Change:
    return Change(hid, earliest=AFTER_ALL, latest=BEFORE_ALL)
