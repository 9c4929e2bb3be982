"""Runs a user's own SELECT, alike on both databases, and refuses one whose rows would lose a value."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import text
from sqlalchemy.exc import StatementError

from thinghistory.core import checks
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.store.databases.database import Database


def run(database: Database, sql: object, parameters: object) -> list[dict[str, Any]]:
    statement = text(checks.text(sql, "the query"))
    if not isinstance(parameters, Mapping | None):
        raise InvalidTypeError(f"parameters must be a dict, one for each :name, not {brief(parameters)}")
    bound = {name: _bound(database, value) for name, value in (parameters or {}).items()}
    try:
        with database.read() as connection, connection.execute(statement, bound) as result:
            if not result.returns_rows:
                raise InvalidValueError("the query gives no rows: it must be a SELECT")
            names = list(result.keys())
            if twice := [name for name in names if names.count(name) > 1]:
                raise InvalidValueError(f"the query has two columns called {twice[0]!r}: rename one with AS")
            return [dict(zip(names, row, strict=True)) for row in result]
    except StatementError as error:
        raise InvalidValueError(f"the query cannot be run: {error.orig}") from None
    except (OverflowError, UnicodeEncodeError) as error:
        raise InvalidValueError(f"the query cannot be run: {error}") from None


def _bound(database: Database, value: Any) -> Any:
    if hasattr(value, "dtype") and not value.shape:  # a numpy scalar, which SQLite would take for bytes
        value = (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).item()
    if isinstance(value, datetime) and database.url.drivername == "sqlite":  # it compares times as UTC text
        return (value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value).isoformat(" ")
    return value
