"""The standard workload in Bytewax, which has no build past Python 3.12 and so runs in its own interpreter.

Reads a pickle of (call, stream, rounds) on standard input, and writes one of (best seconds, windows).
"""

import gc
import pickle
import sys
import time
from datetime import UTC, datetime, timedelta

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
from bytewax.testing import TestingSink, TestingSource, run_main

NOTHING = 0.0, float("inf"), float("-inf"), 0, None


def run(items, builder, folder):
    """Its fastest settings: items (key, (time, payload)) made beforehand and read in batches, no sorting, and
    a system clock that stands still, so that each window closes as soon as the next begins."""
    flow, results, now = Dataflow("windows"), [], datetime.now(UTC)
    clock = EventClock(lambda item: item[0], timedelta(0), lambda: now, lambda _: None)
    windower = TumblingWindower(timedelta(seconds=1), datetime.fromtimestamp(0, UTC))
    stream = op.input("in", flow, TestingSource(items, batch_size=1000))
    windows = fold_window("fold", stream, clock, windower, builder, folder, None, ordered=False)
    op.output("out", windows.down, TestingSink(results))
    run_main(flow)
    return results


def best_of(rounds, *arguments):
    times = []
    for _ in range(rounds):
        results = None
        gc.collect()
        began = time.perf_counter()
        results = run(*arguments)
        times.append(time.perf_counter() - began)
    return min(times), results


def finished(totals):
    return totals[0] / totals[3], *totals[1:]


def samples(stream, rounds):
    def fold(totals, item):
        value, (total, low, high, count, _) = item[1], totals
        return total + value, value if value < low else low, value if value > high else high, count + 1, value

    items = [
        (f"{thing} {name}", (datetime.fromtimestamp(at, UTC), value)) for thing, name, value, at in stream
    ]
    seconds, results = best_of(rounds, items, lambda: NOTHING, fold)
    return seconds, {(*key.split(), at): finished(totals) for key, (at, totals) in results}


def updates(stream, rounds):
    def fold(state, item):
        for name, value in item[1].items():
            totals = state[name]
            totals[0] += value
            if value < totals[1]:
                totals[1] = value
            if value > totals[2]:
                totals[2] = value
            totals[3] += 1
            totals[4] = value
        return state

    names = list(stream[0][1])
    items = [(thing, (datetime.fromtimestamp(at, UTC), values)) for thing, values, at in stream]
    seconds, results = best_of(rounds, items, lambda: {name: list(NOTHING) for name in names}, fold)
    return seconds, {
        (thing, name, at): finished(each) for thing, (at, state) in results for name, each in state.items()
    }


if __name__ == "__main__":
    call, stream, rounds = pickle.load(sys.stdin.buffer)
    pickle.dump({"set": samples, "update": updates}[call](stream, rounds), sys.stdout.buffer)
