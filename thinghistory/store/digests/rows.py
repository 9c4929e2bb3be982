"""The rows of a digest's tables: it reads their summaries, writes them, and counts what was rejected."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import attrs
import orjson
from sqlalchemy import Connection, Table, Text, and_, case, cast, select

from thinghistory.store.databases.database import Database, Sql, quote
from thinghistory.store.digests.conversion import UnfitError, converter
from thinghistory.store.digests.definition import Column
from thinghistory.store.digests.plan import Plan
from thinghistory.store.digests.scopes import Scope, scopes
from thinghistory.store.digests.summary import Settled, Summary, json_of, pack, time_of, unpack
from thinghistory.store.digests.tables import HID, RETIRED, ROW, STALE, TOTAL, Tables
from thinghistory.store.moments import moments
from thinghistory.store.records import number_for
from thinghistory.store.schema import events, histories

LONGEST_SHOWN = 200
CHILD_PAGE = 20_000


@attrs.define
class Digested:
    """A history in hand, with what the digest knew of it before."""

    hid: int
    public_id: str
    labels: str
    sealed: bool
    born: int  # the change that made it
    stale: bool
    before: Summary | None  # of all that has been digested
    settled: Settled | None
    retired: Summary | None  # of the digested events that have expired
    scope: Scope = attrs.field(init=False)
    totals: Sequence[Any] | None = None  # of the events in scope, once they are known
    total: Summary = ()  # what takes the place of `before`

    @property
    def base(self) -> Summary | None:
        """The summary of all but the events in scope."""
        if not self.stale:
            return self.before
        return self.settled.summary if self.settled else self.retired

    def read_again(self) -> None:
        self.stale, self.totals = True, None
        self.scope = Scope(self.hid, self.settled.until) if self.settled else Scope(self.hid)


class DigestRows:
    def __init__(self, database: Database, connection: Connection, tables: Tables) -> None:
        self._database = database
        self._connection = connection
        self._tables = tables
        self.new_rows = 0
        self.values = 0
        self.rejected: list[dict[str, Any]] = []

    def load(self, hids: list[int]) -> dict[int, Digested]:
        main = self._tables.main
        query = (
            select(histories.c.id, histories.c.public_id, cast(histories.c.labels, Text), histories.c.sealed)
            .add_columns(histories.c.born, main.c[STALE], main.c[TOTAL], main.c[RETIRED])
            .outerjoin_from(histories, main, main.c[HID] == histories.c.id)
            .where(self._database.among(histories.c.id, hids))
            .order_by(histories.c.id)
        )
        rows = self._connection.execute(query).all()
        return {
            hid: Digested(
                hid, public_id, labels, sealed, born, bool(stale), *unpack(total), unpack(retired)[0]
            )
            for hid, public_id, labels, sealed, born, stale, total, retired in rows
        }

    def write_main(self, plan: Plan, page: Sequence[Digested]) -> None:
        scalars = self._tables.scalars
        labelled = any(column.operation == "label" for column in scalars)
        labels = _parsed([each.labels for each in page]) if labelled else []
        columns = {
            column.name: self._main_column(column, slots, page, labels)
            for column, slots in zip(scalars, plan.slots, strict=True)
        }
        columns[TOTAL] = pack((each.total, each.settled) for each in page)
        columns[STALE] = [False] * len(page)
        self._renew_main(page, columns)
        self.new_rows += sum(each.before is None for each in page)

    def write_retired(self, plan: Plan, page: dict[int, Digested]) -> None:
        """Marks the events in scope as expired."""
        columns: dict[str, list[Any]] = {
            TOTAL: pack((each.before, each.settled) for each in page.values()),
            RETIRED: pack((each.retired, None) for each in page.values()),
            STALE: [each.stale for each in page.values()],
        }
        self._renew_main(page.values(), columns)
        self._write_children(plan, page, retired=True)

    def _renew_main(self, page: Iterable[Digested], columns: Mapping[str, Sequence[Any]]) -> None:
        rows = zip([each.hid for each in page], *columns.values(), strict=True)
        conflict = _renew([HID], columns)
        self._database.insert(self._connection, self._tables.main, [HID, *columns], rows, conflict)

    def _main_column(
        self, column: Column, slots: tuple[int, ...], page: Sequence[Digested], labels: list[Any]
    ) -> list[Any]:
        values = _main_values(column, slots, page, labels)
        first, last = (slots[0], slots[-1]) if slots else (0, 0)
        changed = [
            (before := each.before) is None
            or before[first] != each.total[first]
            or before[last] != each.total[last]
            for each in page
        ]
        if not column.operation.endswith("timestamp"):
            convert = converter(column, self._tables.scalars)
            values = self._fit(
                column.name, convert, values, lambda i: page[i].public_id if changed[i] else None
            )
        written = list(compress(values, changed))
        self.values += len(written) - written.count(None)
        return values

    def _fit(
        self, name: str, convert: Callable[[Any], Any], values: list[Any], blame: Callable[[int], str | None]
    ) -> list[Any]:
        """Converts values for a column, and reports those that do not fit.

        `blame` gives the history of the value at an index, or None if that was reported before.
        """
        with suppress(UnfitError):
            return [None if value is None else convert(value) for value in values]
        fitted: list[Any] = []
        for value in values:
            try:
                fitted.append(None if value is None else convert(value))
            except UnfitError as unfit:
                if history := blame(len(fitted)):
                    reason = f"the value {unfit}"
                    self.rejected.append(
                        {"history": history, "column": name, "value": _shown(value), "reason": reason}
                    )
                fitted.append(None)
        return fitted

    def write_children(self, plan: Plan, page: dict[int, Digested]) -> None:
        """Writes the rows for the events in scope. A stale history keeps only those of expired events."""
        if stale := [each.hid for each in page.values() if each.stale and each.before is not None]:
            for _, table in self._tables.children:
                gone = table.delete().where(self._database.among(table.c[HID], stale), table.c[RETIRED] == 0)
                self.new_rows -= self._connection.execute(gone).rowcount
        self._write_children(plan, page, retired=False)

    def _write_children(self, plan: Plan, page: dict[int, Digested], *, retired: bool) -> None:
        for parent, table in self._tables.children:
            query = self._child_query(plan, parent).execution_options(yield_per=CHILD_PAGE)
            for found in self._connection.execute(query).partitions():
                self._write_child_rows(parent, table, found, page, retired)

    def _child_query(self, plan: Plan, parent: Column) -> Any:
        cells = [self._cell(plan, column) for column in parent.columns]
        within = and_(plan.within(events), *plan.matches(parent.event_filter))
        # SQLite keeps the order of an outer join, unless a WHERE clause lets it make an inner join of it.
        source = scopes.outerjoin(events, within)
        if parent.operation == "all":
            return select(scopes.c.hid, events.c.id, *cells).select_from(source)
        return select(scopes.c.hid, cells[0].label("value")).select_from(source).distinct()

    def _cell(self, plan: Plan, column: Column) -> Sql:
        cell = self._database.field(events.c.body, column.key).json() if column.key else events.c.time_ns
        for condition in plan.matches(column.event_filter):
            return case((condition, cell))
        return cell

    def _write_child_rows(
        self, parent: Column, table: Table, found: Sequence[Any], page: dict[int, Digested], retired: bool
    ) -> None:
        found = [row for row in found if row[1] not in (None, "null")]  # the event's id, or the value
        if not found:
            return
        hids, *cells = zip(*found, strict=True)
        keys = cells.pop(0) if parent.operation == "all" else None
        columns = [
            self._child_column(parent, column, cell, lambda i: page[hids[i]].public_id)
            for column, cell in zip(parent.columns, cells, strict=True)
        ]
        rows: Any = zip(
            hids,
            keys or [number_for(repr(value)) for value in columns[0]],
            [int(retired)] * len(hids),
            *columns,
            strict=True,
        )
        conflict = _renew([HID, ROW], [RETIRED]) if retired else "ON CONFLICT DO NOTHING"
        names = [HID, ROW, RETIRED, *(column.name for column in parent.columns)]
        added = self._database.insert(self._connection, table, names, rows if keys else set(rows), conflict)
        self.new_rows += added
        self.values += sum(len(column) - column.count(None) for column in columns) if keys else added

    def _child_column(
        self, parent: Column, column: Column, cells: Sequence[Any], blame: Callable[[int], str]
    ) -> list[Any]:
        if column.operation == "timestamp":
            return _moments(cells)
        name = f"{parent.name}.{column.name}"
        return self._fit(name, converter(column, parent.columns), _parsed(cells), blame)


def _main_values(
    column: Column, slots: tuple[int, ...], page: Sequence[Digested], labels: list[Any]
) -> list[Any]:
    operation = column.operation
    cells: list[Any] = [each.total[slots[0]] for each in page] if slots else [True] * len(page)
    if operation == "label":
        return [cell and its.get(column.key) for cell, its in zip(cells, labels, strict=True)]
    if operation == "issealed":
        return [cell and each.sealed for cell, each in zip(cells, page, strict=True)]
    if operation.endswith("timestamp"):
        return _moments([cell and time_of(cell) for cell in cells])
    if operation in ("firstvalue", "lastvalue"):
        return _parsed([cell and json_of(cell) for cell in cells])
    if operation == "avgvalue":
        weights = [each.total[slots[1]] for each in page]
        return [
            cell / weight if weight and cell is not None else None
            for cell, weight in zip(cells, weights, strict=True)
        ]
    return cells


def _parsed(texts: Sequence[str | None]) -> list[Any]:
    """Parses JSON texts in one call, which is many times faster than one call for each."""
    return list(orjson.loads("[" + ",".join([text or "null" for text in texts]) + "]"))


def _moments(times_ns: Sequence[int | None]) -> list[Any]:
    if None not in times_ns:
        return moments(times_ns)  # type: ignore[arg-type]
    texts = moments([time or 0 for time in times_ns])
    return [None if time is None else text for time, text in zip(times_ns, texts, strict=True)]


def _shown(value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > LONGEST_SHOWN:
        return (value if isinstance(value, str) else text)[:LONGEST_SHOWN] + "..."
    return text if text in ("Infinity", "-Infinity", "NaN") else value


def _renew(key: list[str], names: Iterable[str]) -> str:
    renewed = ", ".join(f"{name} = excluded.{name}" for name in map(quote, names))
    return f"ON CONFLICT ({', '.join(map(quote, key))}) DO UPDATE SET {renewed}"
