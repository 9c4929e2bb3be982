"""Three gateways replicate into one PostgreSQL, which goes down under them while one of them is killed."""

import random
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.store.helpers import T0, column, rows
from tests.store.postgres import Cluster
from thinghistory.store import HistoryStore

TOTALS = {
    "name": "totals",
    "columns": [
        column("node", "text", "label", "labelc"),
        column("thing", "text", "label", "labelb"),
        column("litres", "int", "sumvalue", "litres.Sum"),
        column("readings", "int", "sumvalue", "litres.N"),
        column("windows", "int", "countevents"),
    ],
}


def test_the_central_digest_equals_what_the_gateways_recorded(tmp_path):
    chance, litres, readings, windows = random.Random(6), Counter(), Counter(), {}
    seconds = iter(range(T0, T0 + 10**6))

    def start(node):
        command = [
            sys.executable,
            Path(__file__).with_name("gateway.py"),
            tmp_path / node,
            node,
            cluster.url(),
        ]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        )
        stack.callback(process.kill)
        return process

    def tell(node, line):
        print(line, file=fleet[node].stdin)
        assert fleet[node].stdout.readline().strip() == line

    def record(count):
        """One reading in five is late, and revises a window."""
        for _ in range(count):
            key = chance.choice(list(fleet)), chance.choice(["in", "out"])
            at, value = (
                next(seconds) - chance.choice([0, 0, 0, 0, chance.randrange(900)]),
                chance.randrange(99),
            )
            tell(key[0], f"{key[1]} {at} {value}")
            litres[key] += value
            readings[key] += 1
            windows.setdefault(key, set()).add(at // 10)

    def kill_and_restart(node):
        fleet[node].kill()
        fleet[node].wait()
        fleet[node] = start(node)

    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster())
        fleet = {node: start(node) for node in ("north", "south", "west")}
        central = stack.enter_context(HistoryStore(cluster.url()))
        central.register_digest(TOTALS)
        record(600)
        tell("south", "drain")
        assert central.digest_histories("totals")["totalNewRowsCount"] >= 2
        record(300)
        cluster.stop()
        record(600)
        kill_and_restart("south")
        record(300)
        cluster.start()
        for _ in range(5):
            record(200)
            central.digest_histories("totals")
        kill_and_restart("west")
        record(100)
        for node in fleet:
            tell(node, "drain")
        central.catch_up_digest("totals")
        assert rows(central, "dh_totals_vw") == [
            (*key, litres[key], readings[key], len(windows[key])) for key in sorted(litres)
        ]
