"""A gateway forwards its minutes over a bad uplink to a second recorder, which ends with the same windows.

The cloud's side takes each batch in one `extend`, with the batch's Idempotency-Key as `once`. So a batch that
comes again, because its answer was lost, is recorded only once.
"""

import itertools
import json
import random
import tempfile
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

from thinghistory import HistoryParameters, Recorder, Rows
from thinghistory.forwarding import AggregatorConfig, Forwarder

MORNING = 1714557600
MINUTES = HistoryParameters(sampling_window="1m", compute=["avg", "min", "max", "n"])

cloud = Recorder()
uplink = itertools.cycle(["up", "down", "up", "answer lost"])


def as_rows(entry):
    time = datetime.fromisoformat(entry["time"]).timestamp()
    return Rows(entry["thing"], [time], {key: [value] for key, value in entry["values"].items()})


class Ingest(BaseHTTPRequestHandler):
    def do_POST(self):
        entries, state = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), next(uplink)
        if state != "down":
            cloud.extend(*map(as_rows, entries), once=self.headers["Idempotency-Key"])
        if state == "up":
            self.send_response(204)
            self.end_headers()

    def log_message(self, *_):
        pass


def windows(batch):
    """A revised window comes later than the entry that it replaces."""
    return {(entry.thing, entry.time): entry.values for entry in batch}


server = HTTPServer(("127.0.0.1", 0), Ingest)
threading.Thread(target=server.serve_forever, daemon=True).start()
to_cloud = AggregatorConfig(
    name="to-cloud",
    entity_id=1,
    data_type="json",
    completion_size=50,
    source="minutes",
    listener_url=f"http://127.0.0.1:{server.server_port}/ingest",
)

with tempfile.TemporaryDirectory() as directory, Recorder(directory) as gateway:
    gateway.register("plant/*", MINUTES, token="minutes")
    with Forwarder(gateway, [to_cloud]) as forwarder:
        dice, seconds = random.Random(1), range(MORNING, MORNING + 3600, 5)
        for name in "boiler", "chiller", "dryer":
            gateway.thing(f"plant/{name}").extend(seconds, {"temp": [dice.randint(60, 80) for _ in seconds]})
        gateway.close_windows()
        gateway.thing("plant/boiler").set("temp", 99, at=MORNING + 1)  # late: it revises the first minute
        gateway.close_windows()
        forwarder.drain()
        [status] = forwarder.status()
    here, there = windows(gateway.read("*", MINUTES)), windows(cloud.read("*"))

print(f"Sent {status['sent']} entries in {status['batches']} batches, through {status['failures']} failures.")
assert here == there
print(f"The cloud has the same {len(there)} windows as the gateway.")
cloud.close()
