"""A digest's rows as JSON values, the same from either database."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import column, select, table
from sqlalchemy.sql.elements import quoted_name

from thinghistory.core.errors import InvalidValueError
from thinghistory.store.databases.database import PAGE, Database
from thinghistory.store.digests import catalog
from thinghistory.store.digests.definition import view_names


@contextmanager
def view_rows(
    database: Database, name: str, child: str | None = None
) -> Iterator[tuple[list[str], Iterator[list[Any]]]]:
    """Yields a view's column names and its rows, sorted by the columns. `child` names a table column."""
    with database.read() as connection:
        tables = catalog.load(database, connection, name).tables
        choices = {None: (tables.main, tables.scalars)} | {
            parent.name: (its_table, list(parent.columns)) for parent, its_table in tables.children
        }
        if child not in choices:
            known = ", ".join(filter(None, choices)) or "none"
            raise InvalidValueError(f"the digest {name!r} has no child table {child!r}: it has {known}")
        source, columns = choices[child]
        types = {"PublicID": "text"} | {name: each.type for each in columns for name in view_names(each)}
        view = table(quoted_name(f"{source.name}_vw", True), *(column(quoted_name(n, True)) for n in types))
        query = select(view).order_by(*view.c[1:], view.c[0]).execution_options(yield_per=PAGE)
        with connection.execute(query) as rows:
            yield list(types), (list(map(_plain, row, types.values(), strict=True)) for row in rows)


def _plain(value: Any, kind: str) -> Any:
    if value is None or kind not in ("boolean", "datetime"):
        return value
    if kind == "boolean":
        return bool(value)
    time = datetime.fromisoformat(value) if isinstance(value, str) else value.astimezone(UTC)
    return time.replace(tzinfo=None).isoformat() + "Z"
