"""What a digest knows of a history: a list of slots that SQL fills and Python merges.

Merging the summaries of two sets of events gives the summary of their union, whatever their order. That is
what makes a run incremental, and lets a digest outlive its events.
"""

import json
import operator
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import msgpack
import sqlalchemy as sa
from sqlalchemy import Connection, FromClause, func, select

from thinghistory.store import filters
from thinghistory.store.database import Database, Sql
from thinghistory.store.digests.definition import Column, Definition
from thinghistory.store.schema import Int, Moment, chosen, events

Summary = Sequence[Any]
Place = tuple[int, int, int]

NO_START: Place = (-(2**63), 0, 0)


class Scope(NamedTuple):
    """The events of a history that are in hand: from `earliest` to `latest`, with an id above `after`, and
    placed at or after the start that the digest's `eventFilter` gives."""

    hid: int
    earliest: Any
    latest: Any
    after: int
    start_time: int = NO_START[0]
    start_rank: int = NO_START[1]
    start_source: int = NO_START[2]


scopes = sa.Table(
    "th_scopes",
    sa.MetaData(),
    sa.Column("hid", Int, primary_key=True, autoincrement=False),
    *(sa.Column(name, Moment if name.endswith("est") else Int) for name in Scope._fields[1:]),
    prefixes=["TEMPORARY"],
)


def place(found: str) -> Place:
    """Where the event lies that a slot has found. Its text is "time rank source json"."""
    time_ns, rank, source, _ = found.split(" ", 3)
    return int(time_ns), int(rank), int(source)


def earlier(left: str, right: str) -> str:
    gap = int(right.partition(" ")[0]) - int(left.partition(" ")[0])
    return left if gap > 0 or (not gap and place(left) < place(right)) else right


def _later(left: str, right: str) -> str:
    return right if earlier(left, right) is left else left


def pack(summaries: Iterable[Summary | None]) -> list[bytes | None]:
    packer = msgpack.Packer(default=float)  # for a sum past 64 bits
    return [None if summary is None else packer.pack(summary) for summary in summaries]


def unpack(packed: bytes | None) -> Summary | None:
    return None if packed is None else msgpack.unpackb(packed, use_list=False)


class Plan:
    """The slots of a digest's summaries, and the queries that fill them for the histories in `scopes`.

    Events count up to the id `top`, and with `only_chosen`, only those in `chosen`. Slot 0 is the first
    event that matches the digest's `eventFilter`. SQLite sums integers exactly, and fails if they overflow:
    with `wide`, Python sums for it.
    """

    def __init__(
        self, database: Database, definition: Definition, top: int, *, only_chosen: bool, wide: bool = False
    ) -> None:
        self._database = database
        self._definition = definition
        self._top = top
        self._only_chosen = only_chosen
        self._wide = wide
        self._probed = events.alias("probed")
        self._slots: dict[object, int] = {}
        self._selected: list[Sql] = []
        self._merges: list[Callable[[Any, Any], Any]] = []
        self._aggregates: list[int] = []
        self._add("start", self._start(), earlier)
        # For each column of the main table: its slots, from which its value follows.
        self.slots = [self._slots_for(column) for column in definition.columns if column.type != "table"]

    def within(self, table: FromClause) -> Sql:
        """Whether an event of `table` is in its history's scope."""
        # Adding 0 keeps the database on the index by place, which holds the id as well.
        change = table.c.id + sa.literal_column("0")
        terms = [
            table.c.hid == scopes.c.hid,
            table.c.time.between(scopes.c.earliest, scopes.c.latest),
            change > scopes.c.after,
            change <= self._top,
        ]
        if self._definition.event_filter is not None:
            start = sa.tuple_(scopes.c.start_time, scopes.c.start_rank, scopes.c.start_source)
            terms.append(sa.tuple_(table.c.time_ns, table.c.rank, table.c.source) >= start)
        if self._only_chosen:
            terms.append(sa.exists().where(chosen.c.id == change).correlate(table))
        return sa.and_(*terms)

    def matches(self, filter: filters.Filter | None, table: FromClause = events) -> list[Sql]:
        return [] if filter is None else [filters.event_condition(self._database, filter, table.c.body)]

    def starts(self, connection: Connection) -> dict[int, str | None]:
        """Slot 0 alone."""
        return {row[0]: row[1] for row in connection.execute(select(scopes.c.hid, self._selected[0]))}

    def summarize(self, connection: Connection) -> dict[int, Summary]:
        query = select(scopes.c.hid, *[slot.label(None) for slot in self._selected])
        if self._aggregates:
            query = query.select_from(scopes.outerjoin(events, self.within(events))).group_by(scopes.c.hid)
        rows = connection.execute(query).all()
        if connection.dialect.name == "sqlite":
            return {row[0]: row[1:] for row in rows}
        return {row[0]: [_plain(each) for each in row[1:]] for row in rows}

    def merge(self, left: Summary | None, right: Summary) -> Summary:
        if left is None:
            return right
        return [
            b if a is None else a if b is None else merge(a, b)
            for merge, a, b in zip(self._merges, left, right, strict=True)
        ]

    def _add(self, name: object, selected: Sql, merge: Callable[[Any, Any], Any]) -> int:
        if name not in self._slots:
            self._slots[name] = len(self._selected)
            self._selected.append(sa.type_coerce(selected, sa.types.NullType()))
            self._merges.append(merge)
        return self._slots[name]

    def _start(self) -> Sql:
        filter = self._definition.event_filter
        return sa.null() if filter is None else self._probe(filter, "", last=False)

    def _slots_for(self, column: Column) -> tuple[int, ...]:
        operation, filter = column.operation, column.event_filter
        if operation in ("label", "issealed"):
            return () if filter is None else (self._found(filter, "", last=False),)
        if operation.startswith(("first", "last")):
            return (self._found(filter, column.key, last=operation.startswith("last")),)
        if operation == "countevents":
            return (self._aggregate(column, "count", func.count(events.c.id), operator.add),)
        number = self._number(column.key)
        if operation == "minvalue":
            return (self._aggregate(column, "min", func.min(number), min),)
        if operation == "maxvalue":
            return (self._aggregate(column, "max", func.max(number), max),)
        total = func.th_sum if self._wide else func.sum
        if operation == "avgvalue" and column.key.endswith(".Avg"):
            weight = func.coalesce(self._number(column.key.removesuffix("Avg") + "N"), 1)
            return (
                self._aggregate(column, "weighted", total(number * weight), operator.add),
                self._aggregate(column, "weight", total(number * 0 + weight), operator.add),
            )
        slot = self._aggregate(column, "sum", total(number), operator.add)
        if operation == "sumvalue":
            return (slot,)
        return slot, self._aggregate(column, "numbers", func.count(number), operator.add)

    def _number(self, key: str) -> Sql:
        return self._database.field(events.c.body, key).number()

    def _aggregate(self, column: Column, kind: str, call: Any, merge: Callable[[Any, Any], Any]) -> int:
        for condition in self.matches(column.event_filter):
            call = call.filter(condition)
        slot = self._add((kind, column.key, json.dumps(column.event_filter)), call, merge)
        self._aggregates.append(slot)
        return slot

    def _found(self, filter: filters.Filter | None, key: str, *, last: bool) -> int:
        name = (last, key, json.dumps(filter))
        return self._add(name, self._probe(filter, key, last=last), _later if last else earlier)

    def _probe(self, filter: filters.Filter | None, key: str, *, last: bool) -> Sql:
        """Walks in from one end of the scope, to the first event that matches `filter` and has `key`."""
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


def _plain(value: Any) -> Any:
    """PostgreSQL computes in decimals."""
    if not isinstance(value, Decimal):
        return value
    return int(value) if value == value.to_integral_value() and abs(value) < 2**64 else float(value)
