"""The demo's devices. Their readings are functions of the time, so a made-up past joins the live values."""

import time
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thinghistory.plugins.plugin import Plugin
from thinghistory.recording.recorder import Recorder

Seconds = NDArray[np.float64]

HOUR, DAY = 3600, 86_400
_EPOCH = 1_700_000_000


def readings(seconds: Seconds) -> dict[str, dict[str, NDArray[Any]]]:
    """Returns each thing's properties at those epoch seconds."""

    def wave(period: float, shift: float = 0) -> Seconds:
        return np.sin(2 * np.pi * (seconds / period + shift))

    def noise(size: float) -> Seconds:
        return np.random.default_rng().normal(0, size, len(seconds))

    weather = 2.5 * wave(9.3 * DAY) + 1.5 * wave(3.7 * DAY)
    sun = np.clip(wave(DAY, -0.25), 0, None) * (0.75 + weather / 16)
    outside = 11 + 5 * wave(DAY, -0.35) + weather
    loads = [(0.35, DAY), (0.25, 7 * DAY), (0.12, 2.6 * DAY), (0.1, 0.7 * HOUR)]  # kW, and the period
    energy = sum(size * period / (2 * np.pi) * -wave(period, 0.25) for size, period in loads)
    return {
        "plant/boiler": {
            "temp": (79 - 0.7 * outside + 2.2 * wave(900) + 0.5 * wave(23) + noise(0.15)).round(1),
            "pressure": (1.8 - weather / 40 + 0.06 * wave(900, -0.1) + noise(0.008)).round(2),
            "burning": wave(900, 0.25) > outside / 30 - 0.4,
        },
        "plant/meter": {
            "power_kw": (0.9 + sum(size * wave(period) for size, period in loads) + noise(0.01)).round(2),
            "energy_kwh": ((0.9 * (seconds - _EPOCH) + energy) / HOUR).round(4),
        },
        "garden/greenhouse": {
            "temp": (outside + 4 + 9 * sun + 0.3 * wave(1300) + noise(0.06)).round(1),
            "humidity": (74 - 26 * sun - weather + 1.5 * wave(2100) + noise(0.3)).round(1),
            "lux": (42_000 * sun * (0.85 + 0.15 * wave(1700))).astype(np.int64),
            "vent": np.where(sun > 0.45, "open", "closed"),
        },
    }


def record_past(recorder: Recorder, days: int, step: float) -> None:
    seconds = np.floor(time.time()) - np.arange(days * DAY, 0, -step, dtype=np.float64)
    for name, columns in readings(seconds).items():
        recorder.thing(name).extend(seconds, columns)


class Simulation(Plugin):
    """Reports every device five times a second."""

    def run(self, stop: Event) -> None:
        while not stop.wait(0.2):
            for name, columns in readings(np.array([time.time()])).items():
                self.recorder.thing(name).update({key: column[0].item() for key, column in columns.items()})
