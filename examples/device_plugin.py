"""A device plug-in: a thread that reads a sensor and records what it gets, failures included."""

import random
import threading
import time

from thinghistory import HistoryParameters, Recorder, Thing


def read_sensor() -> dict[str, float]:
    """Stands for a Modbus or I2C read, which fails now and then."""
    if random.random() < 0.1:
        raise TimeoutError
    return {"temp": round(random.gauss(71, 0.4), 1), "pressure": round(random.gauss(2.1, 0.02), 2)}


def run(thing: Thing, stop: threading.Event) -> None:
    while not stop.wait(0.02):
        try:
            thing.update(read_sensor() | {"online": True})
        except TimeoutError:
            thing.set("online", False)


with Recorder() as recorder:
    stop = threading.Event()
    plugin = threading.Thread(target=run, args=[recorder.thing("plant/boiler"), stop])
    plugin.start()
    time.sleep(1)
    stop.set()
    plugin.join()

    [whole] = recorder.read("plant/boiler", HistoryParameters(compute=["avg", "n"]))
    print(f"{whole.values['temp.N']} readings, {whole.values['temp.Avg']:.1f} °C on average")
    print(f"The sensor answered {whole.values['online.Avg']:.0%} of the time")
