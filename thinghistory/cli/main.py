"""Puts the commands together, and turns each mistake into one message and a non-zero status."""

import atexit
import gc
import os
import signal
import sys

import click

from thinghistory.cli import demo, digest, directory, files, playback, serve
from thinghistory.core.errors import ThingHistoryError
from thinghistory.core.messages import printable

app = click.Group(
    "thinghistory",
    help="Record, summarize and serve the property history of things.",
    context_settings={"max_content_width": 110},
    commands=[
        demo.demo,
        serve.serve,
        files.summarize,
        files.import_,
        files.read,
        directory.status,
        directory.verify,
        directory.backup,
        playback.playback,
        digest.digest,
    ],
)


def _spell_out(group: click.Group) -> None:
    """Gives each command its whole first line as its summary, since Click would cut that short."""
    for command in group.commands.values():
        command.short_help = (command.help or "").partition("\n")[0]
        if isinstance(command, click.Group):
            _spell_out(command)


_spell_out(app)
click.version_option(package_name="thinghistory")(app)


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
