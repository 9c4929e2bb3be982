"""A digest's tables, indexes and views, and the names that they take in the database.

A table's own columns start with `$`, which no user's column can.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from thinghistory.core.errors import InvalidValueError
from thinghistory.store.databases.database import Database, quote
from thinghistory.store.digests.definition import Column, Definition, view_names
from thinghistory.store.schema import Int, Moment, short_enough

HID = "$hid"
TOTAL = "$total"  # the summary of all that has been digested
RETIRED = "$retired"  # the summary of the digested events that have expired; in a child table, a flag
STALE = "$stale"  # the total holds an event that is gone and should not stay counted
ROW = "$row"  # in a child table, the event's id or a hash of the distinct value

_TYPES: dict[str, Any] = {"int": Int, "float": sa.Double, "datetime": Moment, "boolean": sa.Boolean}


class Tables:
    def __init__(self, definition: Definition) -> None:
        self._metadata = sa.MetaData()
        self._shown: dict[sa.Table, Sequence[Column]] = {}
        name = f"dh_{definition.name}"
        self.scalars = [column for column in definition.columns if column.type != "table"]
        own: list[sa.Column[Any]] = [
            sa.Column(TOTAL, sa.LargeBinary),
            sa.Column(RETIRED, sa.LargeBinary),
            sa.Column(STALE, sa.Boolean),
        ]
        self.main = self._table(name, self.scalars, [HID], own)
        self.children = [
            (
                column,
                self._table(f"{name}_{column.name}", column.columns, [HID, ROW], [sa.Column(RETIRED, Int)]),
            )
            for column in definition.columns
            if column.type == "table"
        ]

    def _table(
        self, name: str, columns: Sequence[Column], key: list[str], own: list[sa.Column[Any]]
    ) -> sa.Table:
        table = sa.Table(
            name,
            self._metadata,
            *(sa.Column(each, Int, autoincrement=False, quote=True) for each in key),
            *(sa.Column(column.name, _type(column), quote=True) for column in columns),
            *own,
            sa.PrimaryKeyConstraint(*key, name=f"{name}$pk"),  # PostgreSQL's `_pkey` may be a table's name
            quote=True,
            sqlite_with_rowid=len(key) == 1,
        )
        for index in dict.fromkeys(column.index for column in columns if column.index):
            members = [table.c[column.name] for column in columns if column.index == index]
            sa.Index(f"{name}_{index}_ix", *members, quote=True)
        self._shown[table] = columns
        return table

    @property
    def table_names(self) -> list[str]:
        return [str(table.name) for table in self._shown]

    @property
    def view_names(self) -> list[str]:
        return [f"{name}_vw" for name in self.table_names]

    def names(self) -> Iterator[str]:
        """Yields every name that the digest takes."""
        yield from self.table_names + self.view_names
        yield from (str(index.name) for table in self._shown for index in table.indexes)

    def check_names(self, taken: dict[str, str]) -> None:
        """Refuses a name that is in use. `taken` says who has each name, in lower case."""
        for name in self.names():
            short_enough(name, "the digest")
            if name.lower() in taken:
                raise InvalidValueError(f"the digest needs the name {name!r}, but {taken[name.lower()]}")
            taken[name.lower()] = "it needs that name twice"

    def create(self, database: Database, connection: Connection) -> None:
        for table, columns in self._shown.items():
            table.create(connection)
            shown = ['h.public_id AS "PublicID"']
            for column in columns:
                name, *axes = map(quote, view_names(column))
                shown.append(f"d.{name}")
                shown += [f"{database.coordinate(f'd.{name}', i)} AS {axis}" for i, axis in enumerate(axes)]
            connection.exec_driver_sql(
                f"CREATE VIEW {quote(table.name + '_vw')} AS SELECT {', '.join(shown)}"
                f" FROM {quote(table.name)} AS d JOIN th_histories AS h ON h.id = d.{quote(HID)}"
            )

    def drop(self, connection: Connection) -> None:
        for table, view in zip(self.table_names, self.view_names, strict=True):
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS {quote(view)}")
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {quote(table)}")

    def delete_rows(self, connection: Connection, hids: Any) -> None:
        for table in self._shown:
            connection.execute(table.delete().where(table.c[HID].in_(hids)))


def _type(column: Column) -> Any:
    return sa.String(column.size) if column.size else _TYPES.get(column.type, sa.Text)
