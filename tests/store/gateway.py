"""A gateway of the fleet: it records one reading for each line of its input, and echoes the line."""

import sys

from thinghistory import HistoryParameters, Recorder

directory, node, central = sys.argv[1:]
parameters = HistoryParameters(
    sampling_window="10s",
    cooldown_period=0,
    compute=["sum", "n"],
    maintain_history_store=True,
    history_store_parameters={"replicas": [central]},
)
with Recorder(directory, node=node) as recorder:
    recorder.register("*", parameters, token="meters")
    for line in sys.stdin:
        if line.strip() == "drain":
            recorder.close_windows()
            recorder.drain(60)
        else:
            thing, at, litres = line.split()
            recorder.thing(thing).set("litres", int(litres), at=int(at))
        print(line, end="", flush=True)
