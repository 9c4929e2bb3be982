"""From a device to a shift report in SQL.

A bottle filler reports every 10 seconds. Its minutes are mirrored into SQL, where one query gives a report
for each shift, and a digest keeps each line's running totals.
"""

import random
from datetime import UTC, datetime, timedelta

from thinghistory import HistoryParameters, Recorder

MORNING = datetime(2024, 5, 1, 6, tzinfo=UTC)

SHIFT_REPORT = """
SELECT thing AS line,
       CASE WHEN time(time) BETWEEN '06:00:00' AND '13:59:59' THEN 'early'
            WHEN time(time) BETWEEN '14:00:00' AND '21:59:59' THEN 'late'
            ELSE 'night' END                                    AS shift,
       sum(number) FILTER (WHERE key = 'bottles.Increase')      AS bottles,
       max(number) FILTER (WHERE key = 'temp.Max')              AS peak_temp,
       count(*) FILTER (WHERE key = 'state' AND text = 'jam')   AS minutes_jammed
FROM thing_history
WHERE consumer = 'minutes'
GROUP BY line, shift
ORDER BY line, min(time)
"""

LINES = {
    "name": "lines",
    "filter": {"key": "labela", "EQ": "minutes"},
    "columns": [
        {"name": "line", "type": "text", "operation": "label", "key": "labelb"},
        {"name": "bottles", "type": "int", "operation": "sumvalue", "key": "bottles.Increase"},
        {"name": "mean_temp", "type": "float", "operation": "avgvalue", "key": "temp.Avg"},
        {
            "name": "last_jam",
            "type": "datetime",
            "operation": "lasttimestamp",
            "eventFilter": {"key": "state", "EQ": "jam"},
        },
    ],
}


def run_filler(thing, seed):
    """A day of a filler: a bottle counter, a temperature, and a jam now and then."""
    chance, bottles, jammed_for = random.Random(seed), 0, 0
    for tick in range(24 * 360):
        jammed_for = chance.randint(6, 60) if chance.random() < 0.002 else max(jammed_for - 1, 0)
        bottles += 0 if jammed_for else chance.randint(18, 22)
        state = "jam" if jammed_for else "running"
        values = {"bottles": bottles, "temp": round(chance.gauss(6, 0.4), 1), "state": state}
        thing.update(values, at=MORNING + timedelta(seconds=10 * tick))


def show(rows):
    for line in [rows[0].keys(), *(row.values() for row in rows)]:
        print("".join(f"{cell:<16g}" if isinstance(cell, float) else f"{cell:<16}" for cell in line).rstrip())
    print()


with Recorder() as recorder:  # with a directory, the store is the file store.sqlite in it
    minutes = HistoryParameters(
        properties=["bottles.Increase", "temp.Avg", "temp.Max", "temp.N", "state"],
        sampling_window="1m",
        maintain_history_store=True,
    )
    recorder.register("filler/*", minutes, token="minutes")
    for number in (1, 2):
        run_filler(recorder.thing(f"filler/{number}"), seed=number)
    recorder.close_windows()
    recorder.drain()

    store = recorder.store
    show(store.query(SHIFT_REPORT))
    store.register_digest(LINES)
    store.digest_histories("lines")
    show(store.query("SELECT line, bottles, mean_temp, last_jam FROM dh_lines_vw ORDER BY line"))
