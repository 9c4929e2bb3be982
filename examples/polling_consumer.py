"""A consumer that sends windows over a bad uplink. It clears them only once they have arrived."""

import itertools
import tempfile
import time

from thinghistory import HistoryBatch, HistoryParameters, Recorder

attempts = itertools.count()


def upload(batch: HistoryBatch) -> None:
    """Stands for an HTTP request. Two in three fail."""
    if next(attempts) % 3 < 2:
        raise ConnectionError("the uplink is down")
    print(batch.to_json_lines(), end="")


with tempfile.TemporaryDirectory() as directory, Recorder(directory) as recorder:
    minutes = HistoryParameters(sampling_window="1m", compute=["avg", "n"])
    consumer = recorder.register("plant/*", minutes, token="cloud")  # a named token resumes after a restart

    for second in range(0, 240, 10):
        recorder.thing("plant/boiler").set("temp", 70 + second / 100, at=1714557600 + second)
    recorder.close_windows()

    pause = 0.05
    while batch := consumer.get_thing_history(2, min_count=1, timeout=0.5):  # a real one would wait for ever
        try:
            upload(batch)
        except ConnectionError as error:
            print(f"{error}: trying again in {pause} s")
            consumer.restart_history()
            time.sleep(pause)
            pause = min(2 * pause, 60)
        else:
            consumer.clear_history()
            pause = 0.05
