"""`thinghistory demo`: simulated devices, in the terminal or on the page. It keeps nothing."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinghistory.cli.serve import host_option, link_to_page, port_option, run_service
from thinghistory.formats.output.text_table import text_table

if TYPE_CHECKING:
    from thinghistory import HistoryEntry, Recorder
    from thinghistory.server.service import Service

_SHOWN = {"plant/boiler": "temp", "plant/meter": "power_kw", "garden/greenhouse": "humidity"}
_AGGREGATES = ["avg", "min", "max", "n"]
_FROM_NOW = {"compute": _AGGREGATES, "ignore_existing_history": True}
_MIRRORED_HOURS = {"compute": _AGGREGATES, "sampling_window": "1h", "maintain_history_store": True}
_SERVED: dict[str, Any] = {
    "node": "demo",
    "plugins": [{"use": "system", "thing": "this machine", "interval": "2s"}],
    "consumers": [
        {"token": "cloud", "things": "plant/*", "parameters": _FROM_NOW | {"sampling_window": "10s"}},
        {"token": "hourly", "things": ["plant/boiler", "garden/*"], "parameters": _MIRRORED_HOURS},
        {
            "token": "stalled",
            "things": "garden/*",
            "parameters": _FROM_NOW | {"sampling_window": "5s", "max_count": 20},
        },
    ],
    "aggregators": [{"name": "uplink", "entity-id": 1, "data-type": "json", "source": "cloud"}],
    "digests": [
        {
            "name": "temperatures",
            "frequency": 5,
            "filter": {"key": "labela", "EQ": "hourly"},
            "columns": [
                {"name": "thing", "type": "text", "operation": "label", "key": "labelb"},
                {"name": "hours", "type": "int", "operation": "countevents"},
                {"name": "lowest", "type": "float", "operation": "minvalue", "key": "temp.Min"},
                {"name": "mean", "type": "float", "operation": "avgvalue", "key": "temp.Avg"},
                {"name": "highest", "type": "float", "operation": "maxvalue", "key": "temp.Max"},
            ],
        }
    ],
}


@click.command()
@click.option("--serve", is_flag=True, help="Show them on the live page, until Ctrl-C.")
@host_option
@port_option
def demo(serve: bool, host: str | None, port: int | None) -> None:
    """Record simulated devices for a few seconds, and show their windows."""
    if not serve and (host, port) != (None, None):
        raise click.BadParameter("--host and --port go with --serve")
    with tempfile.TemporaryDirectory(prefix="thinghistory-demo-") as directory:
        if serve:
            _serve(Path(directory), host, port)
        else:
            _tour(Path(directory))


def _tour(directory: Path) -> None:
    from thinghistory import HistoryParameters, Recorder

    seconds = HistoryParameters(sampling_window="1s", cooldown_period="200ms", compute=_AGGREGATES)
    with Recorder(directory) as recorder:
        _heading("Three simulated devices report five times a second. A consumer polls one-second windows.")
        consumer = recorder.register("*", seconds, token="demo")
        last = [entry for entry in _live(recorder, 9) if entry.thing == "plant/boiler"][-1]
        recorder.close_windows()
        for entry in consumer.get_thing_history(clear=True):
            _show(entry)
        _heading("A reading of 95.0 from the boiler comes late. Its window is delivered again, corrected.")
        recorder.thing("plant/boiler").set("temp", 95.0, at=last.time)
        for entry in consumer.get_thing_history(min_count=1, timeout=5):
            _show(entry)
    _heading("The recorder is closed and opened again. What the consumer had not cleared is still there.")
    with Recorder(directory) as recorder:
        for entry in recorder.consumer("demo").get_thing_history(clear=True):
            _show(entry)
    click.echo("\nNext: `thinghistory demo --serve` shows a month of these devices on a live page.")


def _live(recorder: Recorder, count: int) -> list[HistoryEntry]:
    import time

    from thinghistory.plugins import Settings, Supervisor
    from thinghistory.plugins.simulation import Simulation

    click.echo(_row("#", "window", "thing", "property", "avg", "min", "max", "n"))
    devices, consumer = Supervisor(Simulation, recorder, Settings(name="devices")), recorder.consumer("demo")
    entries: list[HistoryEntry] = []
    time.sleep((0.9 - time.time()) % 1)  # so that the first window is a whole one
    devices.start()
    try:
        while len(entries) < count:
            for entry in consumer.get_thing_history(min_count=1, timeout=5):
                _show(entry)
                entries.append(entry)
            consumer.clear_history()
    finally:
        devices.stop()
    return entries


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True)


def _show(entry: HistoryEntry) -> None:
    name, clock = _SHOWN[entry.thing], f"{entry.time.astimezone():%H:%M:%S}"
    numbers = [f"{entry.values[f'{name}.{key}']:.2f}" for key in ("Avg", "Min", "Max")]
    note = click.style("  revised", fg="yellow") if entry.revised else ""
    click.echo(_row(entry.sequence, clock, entry.thing, name, *numbers, entry.values[f"{name}.N"]) + note)


def _row(*items: object) -> str:
    return text_table([[*map(str, items)]], right=(0, 4, 5, 6, 7), least=(5, 8, 17, 8, 6, 6, 6, 3)).rstrip()


def _serve(directory: Path, host: str | None, port: int | None) -> None:
    from thinghistory import Recorder
    from thinghistory.plugins import Settings
    from thinghistory.plugins.simulation import Simulation, record_past
    from thinghistory.server.config.config import Config

    config = Config.from_mapping(_SERVED)
    config.plugins.append((Simulation, Settings(name="simulation")))
    with Recorder(directory) as recorder:
        record_past(recorder, days=31, step=10)
    run_service(directory, config, host, port, _announce)


def _announce(service: Service, url: str) -> None:
    click.echo(f"The page is at {link_to_page(service, url, always=True)}")
    click.echo("Ctrl-C stops it, and keeps nothing.")
