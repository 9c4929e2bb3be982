"""The slots of a digest's summaries, and the queries that fill them.

A *total* is a slot that reads every event. A *probe* walks in from one end of a history along the index, and
stops at the first event that it wants.
"""

import json
import operator
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection, FromClause, Select, func, select
from sqlalchemy.exc import OperationalError

from thinghistory.store import filters
from thinghistory.store.databases.database import PAGE, Database, Sql, pairs
from thinghistory.store.digests.definition import Column, Definition
from thinghistory.store.digests.scopes import scopes, within
from thinghistory.store.digests.summary import START, Summary, earlier, later
from thinghistory.store.schema import Int, chosen, events

Merge = Callable[[Any, Any], Any]

# Columns of the subquery that totals read.
_HID, _TIME, _BORN = (sa.column(name, Int) for name in ("hid", "time_ns", "born"))


class Change(NamedTuple):
    """Some events of one history: their range of times, the lowest first id of a revised one, and totals."""

    hid: int
    earliest: int
    latest: int
    first_born: int | None = None
    totals: Sequence[Any] | None = None


class Plan:
    """Events count up to the id `top`, and with `only_chosen`, only those in `chosen`.

    SQLite sums integers exactly, and fails if they overflow: with `wide`, Python sums for it.
    """

    def __init__(
        self, database: Database, definition: Definition, top: int, *, only_chosen: bool, wide: bool = False
    ) -> None:
        self._database = database
        self._definition = definition
        self._top = top
        self._only_chosen = only_chosen
        self._widened = partial(Plan, database, definition, top, only_chosen=only_chosen, wide=True)
        self._sum = func.th_sum if wide else func.sum
        self._probed = events.alias("probed")
        self._slots: dict[object, int] = {}
        self._merges: list[Merge] = []
        self._probes: dict[int, Sql] = {}
        self._totals: dict[int, Sql] = {}
        self._inputs: dict[object, sa.Label[Any]] = {}  # what the totals need of each event
        start = definition.event_filter
        self._add(self._probes, "start", sa.null() if start is None else self._probe(start), earlier)
        # For each column of the main table: its slots, from which its value follows.
        self.slots = [self._slots_for(column) for column in definition.columns if column.type != "table"]

    def within(self, table: FromClause) -> Sql:
        """Returns SQL for whether an event of `table` counts, and is in its history's scope."""
        inside = within(table, self._top, from_start=self._definition.event_filter is not None)
        if self._only_chosen:
            inside &= sa.exists().where(chosen.c.id == table.c.id).correlate(table)
        return inside

    def matches(self, filter: filters.Filter | None, table: FromClause = events) -> list[Sql]:
        return [] if filter is None else [filters.event_condition(self._database, filter, table.c.body)]

    def changes(self, connection: Connection, which: Sql) -> Iterator[list[Change]]:
        """Yields the changes in the events that `which` picks, a page of histories at a time.

        They include the totals, unless those depend on where each history starts.
        """
        bounds = func.min(_TIME), func.max(_TIME), func.min(_BORN)

        def query(plan: Plan) -> Any:
            each = select(events.c.hid, events.c.time_ns, events.c.born).where(which)
            if self._definition.event_filter is not None:
                return select(_HID, *bounds).select_from(each.subquery())
            each = _computed_once(each.add_columns(*plan._inputs.values()))
            return select(_HID, *bounds, *plan._totals.values()).select_from(each.subquery())

        for rows in self._by_history(connection, query):
            yield [Change(hid, first, last, born, totals or None) for hid, first, last, born, *totals in rows]

    def totals(self, connection: Connection) -> dict[int, Sequence[Any]]:
        """Returns the totals of each history in `scopes`."""

        def query(plan: Plan) -> Any:
            each = select(scopes.c.hid, events.c.time_ns, *plan._inputs.values())
            each = each.select_from(scopes.outerjoin(events, self.within(events)))
            if connection.dialect.name != "sqlite":  # which would then sort what is in order already
                each = _computed_once(each)
            return select(_HID, *plan._totals.values()).select_from(each.subquery())

        if not self._totals:
            return dict.fromkeys(connection.execute(select(scopes.c.hid)).scalars(), ())
        return {row[0]: row[1:] for rows in self._by_history(connection, query) for row in rows}

    def starts(self, connection: Connection) -> dict[int, str | None]:
        """Returns the slot `START` of each history in `scopes`."""
        return dict(pairs(connection, select(scopes.c.hid, self._probes[START])))

    def summaries(self, connection: Connection, totals: dict[int, Sequence[Any]]) -> dict[int, Summary]:
        """Adds the probes of each history in `scopes` to its totals."""
        rows = connection.execute(select(scopes.c.hid, *self._probes.values())).all()
        selected = ["hid", *self._probes, *self._totals]
        order = [selected.index(slot) for slot in range(len(self._merges))]
        joined = ((*row, *totals[row[0]]) for row in rows)
        return {row[0]: [row[at] for at in order] for row in joined}

    def merge(self, left: Summary | None, right: Summary) -> Summary:
        if left is None:
            return right
        return [
            b if a is None else a if b is None else merge(a, b)
            for merge, a, b in zip(self._merges, left, right, strict=True)
        ]

    def _by_history(
        self, connection: Connection, query: Callable[[Plan], Any]
    ) -> Iterator[Sequence[Sequence[Any]]]:
        """Yields pages of the query's rows. From a sum that overflows on, they come from the wide plan."""
        done = 0
        try:
            for rows in connection.execute(query(self).group_by(_HID).order_by(_HID)).partitions(PAGE):
                yield rows if connection.dialect.name == "sqlite" else _without_decimals(rows)
                done = rows[-1][0]
        except OperationalError as error:
            if str(error.orig) != "integer overflow":
                raise
            rest = query(self._widened()).where(done < _HID)
            yield from connection.execute(rest.group_by(_HID).order_by(_HID)).partitions(PAGE)

    def _add(self, kind: dict[int, Sql], name: object, selected: Sql, merge: Merge) -> int:
        if name not in self._slots:
            self._slots[name] = slot = len(self._merges)
            kind[slot] = sa.type_coerce(selected, sa.types.NullType()).label(None)
            self._merges.append(merge)
        return self._slots[name]

    def _slots_for(self, column: Column) -> tuple[int, ...]:
        operation, filter = column.operation, column.event_filter
        if operation in ("label", "issealed"):
            return () if filter is None else (self._found(filter, "", last=False),)
        if operation.startswith(("first", "last")):
            return (self._found(filter, column.key, last=operation.startswith("last")),)
        if operation == "countevents":
            return (self._total(column, "count", func.count(_TIME)),)
        number = self._number(column.key)
        if operation == "minvalue":
            return (self._total(column, "min", func.min(number), min),)
        if operation == "maxvalue":
            return (self._total(column, "max", func.max(number), max),)
        if operation == "avgvalue" and column.key.endswith(".Avg"):
            weight = func.coalesce(self._number(column.key.removesuffix("Avg") + "N"), 1)
            return (
                self._total(column, "weighted", self._sum(number * weight)),
                self._total(column, "weight", self._sum(number * 0 + weight)),
            )
        slot = self._total(column, "sum", self._sum(number))
        if operation == "sumvalue":
            return (slot,)
        return slot, self._total(column, "numbers", func.count(number))

    def _input(self, name: object, value: Sql) -> Sql:
        return sa.column(self._inputs.setdefault(name, value.label(f"input_{len(self._inputs)}")).name)

    def _number(self, key: str) -> Sql:
        return self._input(("number", key), self._database.field(events.c.body, key).number())

    def _total(self, column: Column, kind: str, call: Any, merge: Merge = operator.add) -> int:
        filter = json.dumps(column.event_filter)
        for condition in self.matches(column.event_filter):
            call = call.filter(self._input(("matches", filter), condition))
        return self._add(self._totals, (kind, column.key, filter), call, merge)

    def _found(self, filter: filters.Filter | None, key: str, *, last: bool) -> int:
        name, merge = (last, key, json.dumps(filter)), later if last else earlier
        if filter is None and not key:  # only its time is wanted, and `changes` has that anyway
            time = sa.cast(func.max(_TIME) if last else func.min(_TIME), sa.Text)
            return self._add(self._totals, name, time.concat(" 0 0 "), merge)
        return self._add(self._probes, name, self._probe(filter, key, last=last), merge)

    def _probe(self, filter: filters.Filter | None, key: str = "", *, last: bool = False) -> Sql:
        """Returns the first or last event in scope that matches `filter` and has `key`."""
        probed = self._probed
        terms = [self.within(probed), *self.matches(filter, probed)]
        value: Sql = sa.literal("")
        if key:
            value = self._database.field(probed.c.body, key).json()
            terms.append(value.is_not(None))
        for name in ("source", "rank", "time_ns"):
            value = sa.cast(probed.c[name], sa.Text).concat(" ").concat(value.self_group())
        order = [probed.c[name].desc() if last else probed.c[name] for name in ("time", "rank", "source")]
        return select(value).where(*terms).order_by(*order).limit(1).correlate(scopes).scalar_subquery()


def _computed_once(query: Select[Any]) -> Select[Any]:
    """Wraps a query in a subquery that is computed once.

    An offset keeps a subquery's expressions from being copied into each total that uses them. PostgreSQL runs
    it in parallel only if the offset is a zero that needs no cast, hence the quotes.
    """
    return query.offset(sa.literal_column("'0'"))


def _without_decimals(rows: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    """Converts the decimals in which PostgreSQL computes."""
    columns = zip(*rows, strict=True)
    plain = (map(_plain, column) if Decimal in map(type, column) else column for column in columns)
    return list(zip(*plain, strict=True))


def _plain(value: Decimal | None) -> float | None:
    if value is None:
        return None
    number = float(value)
    return int(value) if number.is_integer() and abs(value) < 2**64 and value == int(value) else number
