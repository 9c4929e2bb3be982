"""Puts the commands together, and turns each mistake into one message and a non-zero status."""

import sys

import typer

from thinghistory.cli import digest, directory, files
from thinghistory.core.errors import ThingHistoryError

app = typer.Typer(
    help="Record, summarize and serve the property history of things.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(files.app)
app.add_typer(directory.app)
app.add_typer(digest.app, name="digest")


def main() -> None:
    try:
        app()
    except (ThingHistoryError, OSError) as error:
        message = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(error))
        sys.exit(f"thinghistory: {message}")
