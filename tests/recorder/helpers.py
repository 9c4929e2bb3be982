from thinghistory import HistoryParameters

BASIC = ["avg", "min", "max", "n"]


def minutes(*compute, **more):
    return HistoryParameters(**{"sampling_window": "1m", "compute": compute} | more)


def seen(entries):
    """Each entry as (its time in seconds, its values), and then the names of its flags."""
    flags = "initial", "revised", "partial"
    return [(e.time_ns / 1e9, e.values, *(flag for flag in flags if getattr(e, flag))) for e in entries]


def polled(consumer):
    return seen(consumer.get_thing_history(0, clear=True))


def put(recorder, *pairs, thing="a", name="x"):
    """Sets a value at each (time, value)."""
    for at, value in pairs:
        recorder.thing(thing).set(name, value, at)
