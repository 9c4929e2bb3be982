"""A plug-in that records the number in a file, which is how Linux shows many sensors.

Install it with `pip install examples/third_party_plugin`, and add to the config:

    plugins:
      - use: number-file
        path: /sys/class/thermal/thermal_zone0/temp
        thing: pi
        property: temp
        divide-by: 1000
"""

from pathlib import Path
from threading import Event

from thinghistory import Recorder
from thinghistory.plugins import Plugin, Settings


class NumberFile(Plugin):
    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        super().__init__(recorder, settings)
        settings.only("path", "thing", "property", "divide-by", "interval")
        self.path = Path(settings.text("path"))
        self.thing = recorder.thing(settings.text("thing"))
        self.property = settings.text("property", "value")
        self.divisor = settings.integer("divide-by", 1)
        self.interval = settings.seconds("interval", "10s")

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            self.thing.set(self.property, float(self.path.read_text()) / self.divisor)
            stop.wait(self.interval)
