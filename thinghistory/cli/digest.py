"""`thinghistory digest`: registers, runs, lists, shows and deletes the digests of a store."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinghistory.core.errors import InvalidValueError, StorageError
from thinghistory.core.hints import printable

if TYPE_CHECKING:
    from thinghistory.store import HistoryStore

app = typer.Typer(help="Turn the histories in a store into SQL tables.", no_args_is_help=True)

Store = Annotated[
    str, typer.Argument(metavar="STORE", help="A recorder's directory, a SQLite file or a postgresql:// URL.")
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The digest's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]


@app.command()
def register(
    store: Store, file: Annotated[Path, typer.Argument(metavar="FILE", help="The definition, in JSON.")]
) -> None:
    """Create a digest's tables and views."""
    definition = _read_definition(file)
    with _open(store, create=True) as opened:
        _print_json(opened.register_digest(definition))


@app.command()
def run(
    store: Store,
    name: Name,
    batchsize: Annotated[int, typer.Option(help="The most events in one transaction.")] = 250_000,
) -> None:
    """Digest all that is new, and print the result as JSON."""
    with _open(store) as opened:
        _print_json(opened.catch_up_digest(name, batchsize))


@app.command("list")
def list_digests(store: Store, as_json: AsJson = False) -> None:
    """List the digests, with their schedules."""
    from thinghistory.core.times import to_text

    with _open(store, read_only=True) as opened:
        digests = opened.list_digests()
    if as_json:
        return _print_json(*digests)
    columns = ["name", "enabled", "frequency", "finished", "views", "description"]
    for digest in digests:
        digest["finished"] = digest["finished"] and to_text(digest["finished"] // 1000 * 10**9)
        digest["views"] = " ".join(digest["views"])
    return _print_table(columns, [[digest[column] for column in columns] for digest in digests])


@app.command()
def show(
    store: Store,
    name: Name,
    child: Annotated[str | None, typer.Option(help="Show the child table of this column.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="The most rows to show; 0 shows all.")] = 100,
    as_json: AsJson = False,
) -> None:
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
            typer.echo(f"Only the first {limit} rows are shown: --limit 0 shows all.", err=True)


@app.command()
def delete(store: Store, name: Name) -> None:
    """Drop a digest's tables and views. The histories stay."""
    with _open(store) as opened:
        opened.delete_digest(name)
    typer.echo(f"Deleted the digest {name}.")


def _open(location: str, *, create: bool = False, read_only: bool = False) -> "HistoryStore":
    """Only `create` makes a store, and only in a directory or a database that is there."""
    from thinghistory.recording.mirroring import STORE_FILE
    from thinghistory.store import HistoryStore
    from thinghistory.store.urls import parse_url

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
        typer.echo(json.dumps(each))


def _print_table(columns: list[str], rows: list[Any]) -> None:
    from rich.cells import cell_len

    lines = [columns, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        typer.echo("  ".join(cells).rstrip())


def _cell(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return printable(text)
