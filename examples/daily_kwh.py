"""Daily kWh from a meter that drops out, reports a false zero and is replaced, over a clock change."""

from datetime import datetime
from zoneinfo import ZoneInfo

from thinghistory import HistoryParameters, Recorder

START = datetime(2024, 3, 29, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()

with Recorder() as recorder:
    meter = recorder.thing("home/meter")
    for hour in range(95):  # the house draws 0.5 kW throughout
        reading = 8400 + 0.5 * hour if hour < 80 else 0.5 * (hour - 79)
        meter.set("kwh", {30: "unavailable", 40: 0.0}.get(hour, reading), at=START + 3600 * hour)

    days = HistoryParameters(sampling_window="1d", timezone="Europe/Berlin", properties=["kwh.Increase"])
    for day in recorder.read("home/meter", days):
        hours = (day.end - day.time).total_seconds() / 3600
        print(f"{day.time:%a %d %b}  {hours:.0f} hours  {day.values['kwh.Increase']:.1f} kWh")
