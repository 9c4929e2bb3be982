"""Puts the commands together, and turns each mistake into one message and a non-zero status."""

import atexit
import gc
import os
import signal
import sys

import typer

from thinghistory.cli import demo, digest, directory, files, playback, serve
from thinghistory.core.errors import ThingHistoryError
from thinghistory.core.hints import printable

app = typer.Typer(
    help="Record, summarize and serve the property history of things.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(demo.app)
app.add_typer(serve.app)
app.add_typer(files.app)
app.add_typer(directory.app)
app.add_typer(playback.app)
app.add_typer(digest.app, name="digest")


def main() -> None:
    # A command is short and makes few cycles: idle BLAS threads and collections would take a quarter of it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # removes temporary files
    try:
        app()
    except (ThingHistoryError, OSError) as error:
        sys.exit("thinghistory: " + "\n".join(map(printable, str(error).split("\n"))))
