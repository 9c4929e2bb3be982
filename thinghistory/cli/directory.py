"""The commands `status`, `verify` and `backup`. They work beside a directory's writer."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from thinghistory.core.messages import printable
from thinghistory.formats.output.text_table import text_table


@click.command()
@click.argument("directory", type=Path)
@click.option("--json", "as_json", is_flag=True, help="Print it all as JSON.")
def status(directory: Path, as_json: bool) -> None:
    """Show what a directory holds, how its consumers and queues stand, and any damage."""
    from thinghistory import Recorder
    from thinghistory.forwarding import stored_status

    with Recorder(directory, read_only=True) as recorder:
        found = recorder.status() | {"aggregators": stored_status(directory)}
    if as_json:
        click.echo(json.dumps(found, indent=2, default=lambda time: time.isoformat()))
    else:
        _print_status(found)


def _print_status(found: dict[str, Any]) -> None:
    from rich.filesize import decimal

    history = found["history"]
    since = f" since {history['oldest']:%Y-%m-%d %H:%M:%S} UTC" if history["oldest"] else ""
    click.echo(f"Node     {_printable(found['node'])}")
    click.echo(f"Things   {found['things']:,}, with {found['properties']:,} properties")
    click.echo(f"History  {history['samples']:,} samples{since}")
    click.echo(f"Size     {decimal(history['bytes'])} of {decimal(history['limit'])}")
    for damage in found["damage"]:
        click.echo(f"Damage   {damage['file']}, at offset {damage['offset']}")
    consumers = [
        each | {"things": ", ".join(each["things"]), "lag (s)": round(each["lag"])}
        for each in found["consumers"]
    ]
    _print_table(consumers, "token", "things", "sequence", "uncleared", "lost", "lag (s)")
    _print_table(found["aggregators"], "name", "queued", "failures", "set_aside", "error")


def _print_table(rows: list[dict[str, Any]], *columns: str) -> None:
    if rows:
        texts = ([_printable(row[name]) for name in columns] for row in rows)
        click.echo("\n" + text_table([[name.replace("_", " ") for name in columns], *texts]), nl=False)


def _printable(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else printable(str(value or ""))


@click.command()
@click.argument("directory", type=Path)
def verify(directory: Path) -> None:
    """Check every checksum. The status is 1 if a file in use is damaged."""
    import thinghistory

    found = thinghistory.verify(directory)
    for damage in found.set_aside:
        click.echo(f"{damage.file} was found damaged earlier, and is no longer in use")
    for damage in found.damage:
        click.echo(str(damage))
    verdict = "sound" if found.ok else "damaged; all that lies outside those spots can still be read"
    click.echo(f"{found.files:,} files with {found.samples:,} samples: {verdict}")
    sys.exit(0 if found.ok else 1)


@click.command()
@click.argument("directory", type=Path)
@click.argument("target", type=Path)
def backup(directory: Path, target: Path) -> None:
    """Copy a directory as it is at one moment.

    TARGET is a new or empty directory. To restore it, open the copy.
    """
    import thinghistory

    thinghistory.backup(directory, target)
    click.echo(f"Copied {directory} to {target}", err=True)
