"""Opens a database from a path or a URL, and redacts its password."""

import os
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import needs_extra
from thinghistory.store.databases.database import Database, shown
from thinghistory.store.databases.sqlite import SQLite

Location = str | os.PathLike[str] | None

_FORMS = "give a file's path, sqlite:///FILE or postgresql://USER@HOST/DATABASE"


def parse_url(location: Location) -> URL:
    """Returns the same URL for each spelling of a place. None is memory. Nothing is opened."""
    if location is None:
        return URL.create("sqlite")
    if not isinstance(location, str | os.PathLike):
        raise InvalidTypeError(f"a database's URL cannot be of type {type(location).__name__}: {_FORMS}")
    text = os.fspath(location)
    if "://" not in text:
        if not text or "password=" in text or text.startswith(("sqlite:", "postgres:", "postgresql:")):
            raise InvalidValueError(f"the database's URL cannot be read: {_FORMS}")
        return _sqlite_url(text)
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        raise InvalidValueError(f"the database's URL cannot be read: {_FORMS}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if "@" in (url.host or ""):
            raise InvalidValueError("the database's URL cannot be read: write an @ in its password as %40")
        return url.set(drivername="postgresql")
    if url.get_backend_name() == "sqlite" and not url.host:
        return _sqlite_url(url.database)
    raise InvalidValueError(f"this {url.get_backend_name()}:// URL is not supported: {_FORMS}")


def _sqlite_url(path: str | None) -> URL:
    if path in (None, "", ":memory:"):
        return URL.create("sqlite")
    whole = str(Path(str(path)).expanduser().resolve())
    if whole != whole.encode(errors="replace").decode():
        raise InvalidValueError(f"a database's path must be valid UTF-8, and {whole!r} is not")
    return URL.create("sqlite", database=whole)


def replica_urls(primary: URL, replicas: Sequence[Location]) -> list[URL]:
    if not isinstance(replicas, list | tuple):
        raise InvalidTypeError("replicas must be a list of URLs")
    urls = [parse_url(replica) for replica in replicas]
    for i, url in enumerate(urls):
        if url == parse_url(None):
            raise InvalidValueError("a replica must be a file or a server, not memory")
        if url in (primary, *urls[:i]):
            raise InvalidValueError(f"{shown(url)} is named twice among the store and its replicas")
    return urls


def open_database(url: URL, *, read_only: bool = False) -> Database:
    """Connects on first use."""
    if url.drivername == "sqlite":
        return SQLite(url, read_only)
    with needs_extra("postgres", "PostgreSQL"):
        from thinghistory.store.databases.postgresql import PostgreSQL
    return PostgreSQL(url, read_only)
