"""`thinghistory serve`: runs one recorder as a service."""

import gc
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from thinghistory.server.config.config import Config
    from thinghistory.server.service import Service

host_option = click.option("--host", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
port_option = click.option(
    "--port", type=click.IntRange(0, 65535), metavar="NUMBER", help="0 takes any free port.  [default: 8420]"
)


@click.command()
@click.argument("directory", type=Path)
@click.option("--config", type=Path, metavar="FILE", help="Consumers, plug-ins and aggregators, in YAML.")
@host_option
@port_option
def serve(directory: Path, config: Path | None, host: str | None, port: int | None) -> None:
    """Record over HTTP and MQTT, serve consumers, and show a live page.

    The recorder's DIRECTORY is made if need be.
    """
    from thinghistory.server.config.config import Config

    checked = Config.from_file(config) if config else Config.from_mapping()
    run_service(directory, checked, host, port, _announce)


def run_service(
    directory: Path,
    config: Config,
    host: str | None,
    port: int | None,
    started: Callable[[Service, str], None],
) -> None:
    from thinghistory.disk.files.system import keep_one_heap
    from thinghistory.server.listening import HttpServer, bind, stopping_on_signals
    from thinghistory.server.log_limit import LogLimit
    from thinghistory.server.service import Service

    keep_one_heap()
    gc.set_threshold(10_000)  # the MQTT and HTTP clients make cycles, which a short command leaves to pile up
    handler = logging.StreamHandler()
    handler.addFilter(LogLimit())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("thinghistory").setLevel(logging.INFO)
    with (
        stopping_on_signals() as asked,
        bind(host or config.host, config.port if port is None else port) as listener,
        Service(directory, config) as service,
    ):
        server = HttpServer(service, listener, asked)
        started(service, server.url)
        server.serve_until_stopped()


def link_to_page(service: Service, url: str, *, always: bool = False) -> str:
    """Returns the page's address, with the token on a terminal but not in a log.

    With `always`, a token that was made for this run is shown in a log too.
    """
    from urllib.parse import quote

    from thinghistory.server.tokens import VARIABLE

    shown = sys.stdout.isatty() or (always and not os.environ.get(VARIABLE))
    return f"{url}/#token={quote(service.token, safe='')}" if shown else f"{url}/"


def _announce(service: Service, url: str) -> None:
    from thinghistory.server.tokens import FILE, VARIABLE

    directory = service.recorder.directory
    home = VARIABLE if os.environ.get(VARIABLE) else f"{directory}{os.sep}{FILE}"
    click.echo(f"Recording in {directory}")
    click.echo(f"The page is at {link_to_page(service, url)}")
    click.echo(f"The token is in {home}")
