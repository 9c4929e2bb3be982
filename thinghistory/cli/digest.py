"""`thinghistory digest`: registers, runs, lists, shows and deletes the digests of a store."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinghistory.core.errors import InvalidValueError, StorageError
from thinghistory.formats.output.text_table import text_table

if TYPE_CHECKING:
    from thinghistory.store import HistoryStore

_store, _name = click.argument("store"), click.argument("name")
_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")


@click.group()
def digest() -> None:
    """Turn the histories in a store into SQL tables.

    STORE is a recorder's directory, a SQLite file or a postgresql:// URL, and NAME is a digest's name.
    """


@digest.command()
@_store
@click.argument("file", type=Path)
def register(store: str, file: Path) -> None:
    """Create a digest's tables and views, from its definition in JSON."""
    definition = _read_definition(file)
    with _open(store, create=True) as opened:
        _print_json(opened.register_digest(definition))


@digest.command()
@_store
@_name
@click.option("--batchsize", default=250_000, show_default=True, help="The most events in one transaction.")
def run(store: str, name: str, batchsize: int) -> None:
    """Digest all that is new, and print the result as JSON."""
    with _open(store) as opened:
        _print_json(opened.catch_up_digest(name, batchsize))


@digest.command("list")
@_store
@_as_json
def list_digests(store: str, as_json: bool) -> None:
    """List the digests, with their schedules."""
    from thinghistory.core.time.instants import to_text

    with _open(store, read_only=True) as opened:
        digests = opened.list_digests()
    if as_json:
        return _print_json(*digests)
    columns = ["name", "enabled", "frequency", "finished", "views", "description"]
    for digest in digests:
        digest["finished"] = digest["finished"] and to_text(digest["finished"] // 1000 * 10**9)
        digest["views"] = " ".join(digest["views"])
    return _print_table(columns, [[digest[column] for column in columns] for digest in digests])


@digest.command()
@_store
@_name
@click.option("--child", help="Show the child table of this column.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    help="The most rows to show; 0 shows all.",
)
@_as_json
def show(store: str, name: str, child: str | None, limit: int, as_json: bool) -> None:
    """Print a digest's rows, as of its last run."""
    from thinghistory.store.digests.showing import view_rows

    with _open(store, read_only=True) as opened, view_rows(opened.database, name, child) as (columns, rows):
        shown = islice(rows, limit or None)
        if as_json:
            for row in shown:
                _print_json(dict(zip(columns, row, strict=True)))
        else:
            _print_table(columns, list(shown))
        if next(rows, None) is not None:
            click.echo(f"Only the first {limit} rows are shown: --limit 0 shows all.", err=True)


@digest.command()
@_store
@_name
def delete(store: str, name: str) -> None:
    """Drop a digest's tables and views. The histories stay."""
    with _open(store) as opened:
        opened.delete_digest(name)
    click.echo(f"Deleted the digest {name}.")


def _open(location: str, *, create: bool = False, read_only: bool = False) -> HistoryStore:
    """Opens a store. Only `create` makes a store, and only in a directory or a database that is there."""
    from thinghistory.recording.mirroring import STORE_FILE
    from thinghistory.store import HistoryStore
    from thinghistory.store.databases.urls import parse_url

    url = parse_url(location)
    if url.drivername == "sqlite":
        path = Path(url.database or location)
        if not path.exists():
            raise StorageError(f"{path} does not exist")
        if path.is_dir():
            location = str(path / STORE_FILE)
            if not create and not (path / STORE_FILE).exists():
                raise StorageError(f"{path} has no {STORE_FILE}; if its store is elsewhere, give that URL")
    if not create and not read_only:
        HistoryStore(location, read_only=True).close()
    return HistoryStore(location, read_only=read_only)


def _read_definition(file: Path) -> Any:
    from charset_normalizer import from_bytes

    try:
        return json.loads(str(from_bytes(file.read_bytes()).best() or ""))
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"{file} is not JSON: {error}") from None


def _print_json(*objects: Any) -> None:
    for each in objects:
        click.echo(json.dumps(each))


def _print_table(columns: list[str], rows: list[Any]) -> None:
    texts = ([each if isinstance(each, str | None) else json.dumps(each) for each in row] for row in rows)
    click.echo(text_table([columns, *texts]), nl=False)
