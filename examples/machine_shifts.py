"""A shift report for a press that reports only when its state changes: time in each state, starts and kWh."""

import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from thinghistory import HistoryParameters, Recorder

MONDAY = datetime(2024, 5, 6, 6, tzinfo=ZoneInfo("Europe/Berlin"))
KILOWATTS = {"RUNNING": 42.0, "IDLE": 6.5, "FAULT": 1.2, "OFF": 0.0}


def run_press(press):
    """Two days with an early and a late shift. All night it is off, and says nothing."""
    chance = random.Random(1)
    for day in MONDAY, MONDAY + timedelta(days=1):
        at, state = day, "RUNNING"
        while at < day + timedelta(hours=15.5):
            press.update({"state": state, "kw": KILOWATTS[state]}, at=at)
            at += timedelta(minutes=chance.uniform(20, 90) if state == "RUNNING" else chance.uniform(3, 25))
            state = chance.choice(["IDLE", "IDLE", "FAULT"]) if state == "RUNNING" else "RUNNING"
        press.update({"state": "OFF", "kw": 0.0}, at=day + timedelta(hours=15.5))


with Recorder() as recorder:
    recorder.describe("plant/*", "kw", unit="kW", valid=(0, 100))
    recorder.describe("plant/*", "state", kind="state")
    run_press(recorder.thing("plant/press"))

    shifts = HistoryParameters(
        sampling_window="8h",
        window_offset="6h",
        timezone="Europe/Berlin",
        compute=["duration", "starts", "integral"],
    )
    print(f"{'shift':<10}", *(f"{state.lower() + ' h':>10}" for state in KILOWATTS), "  starts    kWh")
    for shift in recorder.read("plant/press", shifts, end="2024-05-08T06:00"):
        hours = (shift.values.get(f"state.Duration.{state}", 0) / 3600 for state in KILOWATTS)
        starts, kwh = shift.values.get("state.Starts.RUNNING", 0), shift.values["kw.Integral"]
        print(f"{shift.time:%a %H:%M} ", *(f"{each:10.2f}" for each in hours), f"{starts:8} {kwh:6.1f}")
