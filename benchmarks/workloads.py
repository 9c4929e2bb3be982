"""The standard workload and its awkward relatives, and comparing windows with a peer's."""

import numpy as np

from thinghistory import HistoryParameters

START = 1_700_000_000
PROPERTIES = [f"p{number}" for number in range(10)]
STANDARD = HistoryParameters(sampling_window="1s", compute=["avg", "min", "max", "n"])


def columns(seconds, things=10, rate=100, seed=1):
    """The times, and {thing: {property: a two-decimal random walk}}."""
    random = np.random.default_rng(seed)
    times = START + np.arange(seconds * rate) / rate
    walks = np.round(20 + np.cumsum(random.normal(0, 0.05, (things, 10, len(times))), axis=-1), 2)
    return times, {f"thing/{n}": dict(zip(PROPERTIES, own, strict=True)) for n, own in enumerate(walks)}


def updates(seconds, things=10, rate=100):
    """(thing, values, time), in time order."""
    times, data = columns(seconds, things, rate)
    rows = {thing: np.stack(list(own.values()), axis=1).tolist() for thing, own in data.items()}
    return [
        (thing, dict(zip(PROPERTIES, own[row], strict=True)), at)
        for row, at in enumerate(times.tolist())
        for thing, own in rows.items()
    ]


def samples(seconds):
    """(thing, property, value, time), in time order."""
    return [
        (thing, name, value, at) for thing, values, at in updates(seconds) for name, value in values.items()
    ]


def record_samples(recorder, stream, parameters=STANDARD):
    consumer = recorder.register("*", parameters, token="benchmark")
    things = {f"thing/{number}": recorder.thing(f"thing/{number}") for number in range(10)}
    for thing, name, value, at in stream:
        things[thing].set(name, value, at)
    recorder.close_windows()
    return consumer.get_thing_history(0).to_numpy()


def record_updates(recorder, stream, parameters=STANDARD, count=10):
    consumer = recorder.register("*", parameters, token="benchmark")
    things = {f"thing/{number}": recorder.thing(f"thing/{number}") for number in range(count)}
    for thing, values, at in stream:
        things[thing].update(values, at)
    recorder.close_windows()
    return consumer.get_thing_history(0).to_numpy()


def as_windows(table):
    """{(thing, property, second): (avg, min, max, n, last)}, of the newest entry for each window."""
    seconds = table["time"].astype("datetime64[s]").astype(int).tolist()
    windows = {}
    for name in PROPERTIES:
        results = zip(
            *(table[name + end].tolist() for end in (".Avg", ".Min", ".Max", ".N", "")), strict=True
        )
        rows = zip(table["thing"], seconds, results, strict=True)
        windows |= {(thing, name, second): result for thing, second, result in rows if result[3]}
    return windows


def assert_same_windows(ours, theirs):
    assert ours
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose(list(ours.values()), [theirs[key] for key in ours], rtol=1e-9, atol=1e-9)
