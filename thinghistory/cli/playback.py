"""`thinghistory playback`: plays the stored events to an aggregator, itself or through its service."""

import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinghistory.core.errors import DrainTimeoutError, InvalidValueError, StorageError

if TYPE_CHECKING:
    from rich.progress import Progress

    from thinghistory.forwarding import Aggregator, Playback

_POLL_SECONDS = 0.2


@click.command()
@click.argument("directory", type=Path)
@click.option("--config", type=Path, metavar="FILE", help="The service's config, which has the aggregators.")
@click.option("--url", metavar="ADDRESS", help="The directory's service, if it is running.")
@click.option("--target", metavar="NAME", help="The aggregator.  [default: the playback-target]")
@click.option("--containers", metavar="A,B", help="Only histories with one of these labela.")
@click.option("--start-date", metavar="TIME", help="From this ISO 8601 time; UTC by default.")
@click.option("--end-date", metavar="TIME", help="Up to this time, which is left out.")
@click.option("--count-only", is_flag=True, help="Print how many there are.")
@click.option("--skip-duplicates-check", is_flag=True, help="Trace each to the log, and send nothing.")
@click.option("--resend", is_flag=True, help="Also send what the target has had.")
@click.option(
    "--patience",
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    help="How long the listener may take nothing.",
)
def playback(
    directory: Path, config: Path | None, url: str | None, count_only: bool, patience: float, **asked: Any
) -> None:
    """Send stored windows and sealed histories to an aggregator, each event once."""
    from thinghistory.forwarding import Playback
    from thinghistory.recording.recorder import Recorder

    wanted = Playback(**asked)
    Recorder(directory, read_only=True).close()  # refuses any other directory, where a writer would move in
    if url is None:
        click.echo(_play_here(directory, config, wanted, count_only, patience))
    else:
        click.echo(_play_there(directory, url, wanted, count_only))


def _play_here(
    directory: Path, file: Path | None, wanted: Playback, count_only: bool, patience: float
) -> str:
    import attrs

    from thinghistory.server.config.config import Config
    from thinghistory.server.service import Service

    if file is None:
        raise InvalidValueError("give --config, or --url if the directory's service is running")
    config = attrs.evolve(Config.from_file(file), plugins=[])
    logging.basicConfig(format="%(message)s")
    try:
        service = Service(directory, config)
    except StorageError as error:
        raise StorageError(f"{error}. If its service is running, give --url in place of --config") from None
    with service:
        forwarder = service.forwarding
        if count_only:
            return str(forwarder.count(wanted))
        forwarder.check(wanted)
        if wanted.skip_duplicates_check or (target := forwarder.target_of(wanted)) is None:
            return f"Traced {forwarder.play(wanted):,} events."
        with _bars() as bars:
            task = bars.add_task("Queueing", total=forwarder.count(wanted))
            count = forwarder.play(wanted, lambda count: bars.update(task, completed=count))
            _await_sending(target, bars, patience)
        aside = target.status()["set_aside"]
        remark = f" It has {aside:,} set aside." if aside else ""
        return f"Played {count:,} events to {target.name}.{remark}"


def _await_sending(target: Aggregator, bars: Progress, patience: float) -> None:
    total = left = target.status()["queued"]
    task, deadline = bars.add_task("Sending", total=total, visible=total > 0), time.monotonic() + patience
    while True:
        try:
            target.drain(_POLL_SECONDS)
            return bars.update(task, completed=total)
        except DrainTimeoutError as error:
            if (queued := target.status()["queued"]) < left:
                left, deadline = queued, time.monotonic() + patience
                bars.update(task, completed=total - left)
            elif time.monotonic() > deadline:
                raise DrainTimeoutError(f"{error}; the service or the next playback sends them") from None


def _play_there(directory: Path, url: str, wanted: Playback, count_only: bool) -> str:
    import attrs

    from thinghistory.server.routes.forwarding import PLAYBACK

    service = _Remote(directory, url)
    query = {key: value for key, value in attrs.asdict(wanted).items() if value is not None}
    total = service.ask("POST", PLAYBACK, query | {"count_only": True})["count"]
    if count_only:
        return str(total)
    path = f"{PLAYBACK}/{service.ask('POST', PLAYBACK, query)['url'].rpartition('/')[2]}"
    with _bars() as bars:
        task = bars.add_task("Tracing" if wanted.skip_duplicates_check else "Queueing", total=total)
        while (job := service.ask("GET", path))["state"] == "running":
            bars.update(task, completed=job["result"]["count"])
            time.sleep(_POLL_SECONDS)
        bars.update(task, completed=(count := job["result"]["count"]))
    if job["state"] == "failure":
        raise StorageError(f"the playback failed after {count:,} events: {job['error']}")
    return f"The service has {'traced' if wanted.skip_duplicates_check else 'queued'} {count:,} events."


class _Remote:
    def __init__(self, directory: Path, url: str) -> None:
        from thinghistory.server.tokens import main_token

        self._url, self._headers = url.rstrip("/"), {"Authorization": f"Bearer {main_token(directory)}"}

    def ask(self, method: str, path: str, query: dict[str, Any] | None = None) -> Any:
        import httpx

        try:
            answer = httpx.request(
                method, self._url + path, params=query, headers=self._headers, timeout=600, trust_env=False
            )
            content = answer.json()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise InvalidValueError(f"no service answers at {self._url}: {error}") from None
        if not answer.is_success:
            raise InvalidValueError(f"the service answered {answer.status_code}: {content.get('error')}")
        return content


def _bars() -> Progress:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=not console.is_terminal,
    )
