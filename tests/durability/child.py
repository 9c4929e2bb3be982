"""Records until it is killed, and tells its parent of each call before and after it."""

import os
import pickle
import sys

import numpy as np

from tests.durability.ledger import PARAMETERS
from thinghistory import Recorder
from thinghistory.disk import storage


def tell(*message):
    os.write(1, pickle.dumps(message))


def main(directory, number):
    storage._LOG_FOLDS = 3  # so that many kills fall in a checkpoint
    tell("opening")
    recorder = Recorder(directory, sync_interval="20ms")
    consumers = {token: recorder.register("t*", given, token=token) for token, given in PARAMETERS.items()}
    tell("registered")
    for step in range(10**9):
        thing, count = recorder.thing(f"t{step % 2}"), 30 if step % 7 == 0 else 1
        tell("trying", range(number, number + count))
        if count > 1:
            thing.extend(
                np.arange(number, number + count), {"x": np.arange(number, number + count, dtype=float)}
            )
        elif step % 3:
            thing.set("x", float(number), float(number))
        else:
            thing.update({"x": float(number), "text": f"<{number}>" * (number % 40)}, number)
        tell("kept", range(number, number := number + count))
        if step % 11 == 0:
            consumer = consumers["raw" if step % 2 else "windows"]
            recorder.close_windows()
            for entry in (batch := consumer.get_thing_history(5)):
                tell("handed", consumer.token, entry)
            if batch and step % 3:
                consumer.clear_history()
                tell("cleared", consumer.token, batch[-1].sequence)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
