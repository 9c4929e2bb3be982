"""The `system` plug-in: this machine's load, memory, disk and temperatures, as one thing."""

from collections.abc import Iterator
from threading import Event
from typing import Any

import psutil

from thinghistory.plugins.plugin import Plugin
from thinghistory.plugins.settings import Settings
from thinghistory.recording.recorder import Recorder


class SystemPlugin(Plugin):
    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        super().__init__(recorder, settings)
        settings.only("thing", "interval", "disk")
        name, self._interval = settings.text("thing", "system"), settings.seconds("interval", "10s")
        with settings.blaming("thing"):
            self._thing = recorder.thing(name)
        self._disk = settings.text("disk", str(recorder.directory or "."))

    def run(self, stop: Event) -> None:
        psutil.cpu_percent()  # each call covers the time since the one before
        pause = min(self._interval, 0.2)
        while not stop.wait(pause):
            self._thing.update(self._readings())
            pause = self._interval

    def _readings(self) -> dict[str, Any]:
        memory, disk = psutil.virtual_memory(), psutil.disk_usage(self._disk)
        return {
            "cpu_percent": psutil.cpu_percent(),
            "load": round(psutil.getloadavg()[0], 2),
            "memory_percent": memory.percent,
            "memory_available_bytes": memory.available,
            "disk_percent": disk.percent,
            "disk_free_bytes": disk.free,
        } | dict(_temperatures())


def _temperatures() -> Iterator[tuple[str, float]]:
    """Yields each sensor's temperature in °C. psutil has none on macOS and Windows."""
    chips: dict[str, list[Any]] = getattr(psutil, "sensors_temperatures", dict)()
    for chip, sensors in chips.items():
        labels = [sensor.label for sensor in sensors]
        for number, sensor in enumerate(sensors):
            label = sensor.label if sensor.label and labels.count(sensor.label) == 1 else number
            yield f"temperature/{chip}" + (f"/{label}" if len(sensors) > 1 else ""), sensor.current
