"""Races between thinghistory and its peers, and the table of ratios that a run ends with."""

import gc
import time
from functools import partial

import pytest

ROWS = []


class SelfTimed(partial):
    """A peer in another process. It takes the number of rounds, and returns what `best_of` does."""


def best_of(rounds, run):
    """The shortest time of `run`, and its last result."""
    if isinstance(run, SelfTimed):
        return run(rounds)
    times = []
    for _ in range(rounds):
        result = None
        gc.collect()
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return min(times), result


@pytest.fixture
def report():
    """Adds a row to the table: the work, what was measured and the target, all as text."""
    return lambda work, measured, target="": ROWS.append((work, measured, target))


@pytest.fixture
def race(benchmark, report):
    """Times `ours` and then each of `peers` ({name: callable}), best of `rounds`, and reports the ratio to
    the fastest peer. Each handles `count` `unit`s. Returns our result and the list of the peers' results,
    which the caller checks to be equal."""

    def race(work, ours, peers, *, count, target, unit="samples", rounds=3):
        gc.collect()
        result = benchmark.pedantic(ours, rounds=rounds)
        seconds = benchmark.stats.stats.min
        timed = {name: best_of(rounds, peer) for name, peer in peers.items()}
        rates = ", ".join(f"{name} {count / took:,.0f}" for name, (took, _) in timed.items())
        ratio = min(took for took, _ in timed.values()) / seconds
        report(work, f"**{ratio:.2f}x**: {count / seconds:,.0f} {unit}/s; {rates}", target)
        return result, [theirs for _, theirs in timed.values()]

    return race


def pytest_terminal_summary(terminalreporter):
    for row in [("Work", "Measured", "Target"), ("---",) * 3, *ROWS]:
        terminalreporter.write_line("| " + " | ".join(row) + " |")
