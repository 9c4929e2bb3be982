"""The page, in Chromium. Set SCREENSHOTS to a directory to keep a picture of each test's end."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.helpers import free_port, serving
from thinghistory import Rows
from thinghistory.plugins.simulation import record_past

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
COLUMNS = [
    {"name": "label", "type": "text", "operation": "label", "key": "labela"},
    {"name": "serial", "type": "int", "operation": "maxvalue", "key": "serial"},
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, request):
    """It fails on any error in a script, and on any request that leaves the service."""
    faults = []
    with browser.new_context(
        viewport={"width": 1440, "height": 900}, timezone_id="Asia/Kolkata", locale="en-GB"
    ) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name}.png"))
    assert faults == []


def plotted(chart, field="y"):
    return [
        each
        for each in chart.locator(".plot").evaluate(f"plot => plot.data.at(-1).{field}")
        if each is not None
    ]


def test_it_asks_for_the_token_shows_live_values_and_outlasts_an_outage(page, served):
    page.goto(served.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("the token is not known")).to_be_visible()
    page.get_by_label("Token").fill(served.token)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing is recorded yet")).to_be_visible()

    served.recorder.thing("boiler").update({"temp": 71.3, "serial": 2**64 - 1, "wh": 123_456_789.25})
    expect(page.locator("#values strong")).to_have_text(["71.3", "18,446,744,073,709,551,615", "123,456,789"])
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("No answer from the service")
    served.recorder.thing("boiler").set("temp", 72.5)
    page.context.set_offline(False)
    expect(page.locator("#values strong").first).to_have_text("72.5")
    expect(page.get_by_role("alert")).to_be_empty()
    page.route("**/api/things?*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    expect(page.get_by_role("alert")).to_contain_text("No answer from the service (status 502)")


def test_charts_zoom_from_a_month_to_raw_samples(page, served):
    record_past(served.recorder, days=31, step=60)
    page.goto(f"{served.url}/#token={served.token}&thing=plant/meter&span=30d")
    power, energy = (page.locator("figure", has_text=name) for name in ("power_kw", "energy_kwh"))
    expect(power).to_contain_text("mean, min and max per 2 h")
    expect(energy).to_contain_text("consumption per day")
    assert served.token not in page.url
    days = served.client.get(
        "/api/history?things=plant/meter&start=-30d&sampling_window=1d&compute=increase&timezone=Asia/Kolkata"
    )
    assert plotted(energy) == [day["values"]["energy_kwh.Increase"] for day in days.json()["entries"]]

    for note in "per 30 min", "raw samples":
        box = power.locator(".nsewdrag").bounding_box()
        page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.62 * box["width"], box["y"] + 50, steps=3)
        page.mouse.up()
        expect(power).to_contain_text(note)
    start, end = (int(each.partition("&")[0]) / 1000 for each in page.url.split("zoom=")[1:])
    assert (time.time() - start) / 86_400 == pytest.approx(15 - 1.8, abs=0.1)
    samples = served.recorder.read("plant/meter", start=start, end=end)
    assert plotted(power) == [entry.values["power_kw"] for entry in samples]
    assert np.datetime64(plotted(power, "x")[0]) == np.datetime64(samples[0].time_ns + 19_800 * 10**9, "ns")

    page.reload()
    expect(power).to_contain_text("raw samples")
    page.mouse.dblclick(box["x"] + 50, box["y"] + 50, delay=20)
    expect(power).to_contain_text("per 2 h")
    page.get_by_role("button", name="24h").click()
    expect(energy).to_contain_text("consumption per hour")


def test_markup_stays_text_among_ten_thousand_things(page, tmp_path):
    config = {
        "consumers": [{"token": MARKUP, "things": "sensor/*", "parameters": {"max_count": 9000}}],
        "aggregators": [{"name": "uplink", "entity-id": 1, "data-type": "json"}],
        "plugins": [{"use": "mqtt", "name": MARKUP, "url": f"mqtt://127.0.0.1:{free_port()}", "topics": "#"}],
        "digests": [{"name": "labels", "frequency": 1, "columns": COLUMNS}],
    }
    with serving(tmp_path, config) as served:
        names = [f"sensor/{number:05}" for number in range(10_000)]
        served.recorder.extend(
            Rows(names, np.full(10_000, time.time() - 7200), {"temp": np.arange(10_000) / 10})
        )
        served.recorder.thing("<script>").update(
            {MARKUP: 1, "note": MARKUP, "x.Avg": 2, "__proto__": 3, "*": 4}
        )
        served.recorder.store.log([MARKUP], {"serial": 2**53 + 1})
        page.goto(f"{served.url}/#token={served.token}")
        expect(page.locator("#thing-name")).to_have_text("<script>")
        expect(page.locator("#things-note")).to_contain_text("100 of 10,001 things")
        expect(page.locator("figure .note")).to_have_text(["raw samples"] * 4)
        charts = {chart.locator("h3").inner_text(): plotted(chart) for chart in page.locator("figure").all()}
        assert charts == {MARKUP: [1], "x.Avg": [2], "__proto__": [3], "*": [4]}

        consumers, aggregators, plugins, digest = (
            page.locator("#panels section").nth(n).locator("td") for n in range(4)
        )
        expect(consumers).to_have_text([MARKUP, "sensor/*", "none", "9,000", "2 h", "1,000"])
        expect(aggregators.first).to_have_text("uplink")
        expect(plugins.nth(1)).to_have_text("failing")
        expect(digest).to_have_text([MARKUP, "9,007,199,254,740,993"])
        expect(page.get_by_role("alert")).to_contain_text(f"Plug-in {MARKUP}: cannot connect")

        page.get_by_label("Find a thing").fill("R/0999")
        expect(page.locator("#things li")).to_have_count(10)
        page.get_by_role("button", name="sensor/09997").click()
        expect(page.locator("#values strong")).to_have_text(["999.7"])
        assert page.evaluate(
            "[window.ran, document.querySelectorAll('body script, main img, nav img').length]"
        ) == [None, 0]


def test_a_token_with_a_plus_works_as_it_is_typed_into_the_address(page):
    with serving(None, {"tokens": [{"token": "q+Z/8w+", "scope": "read"}]}) as served:
        page.goto(f"{served.url}/#span=1h&token=q+Z/8w+")
        expect(page.get_by_text("Nothing is recorded yet")).to_be_visible()


def test_a_description_decides_how_a_property_is_drawn(page, served):
    hour = time.time() // 3600 * 3600 - 3 * 3600
    columns = {"kwh": [2, 3], "daily": [5, 1], "energy_use": [2, 4], "wind": [350, 10]}
    served.recorder.thing("house").extend([hour + 1, hour + 2], columns)
    for name, kind in zip(columns, ["amount", "resetting_meter", "gauge", "angle"], strict=True):
        served.recorder.describe("house", name, kind=kind, unit="<b>" if kind == "amount" else None)
    page.goto(f"{served.url}/#token={served.token}&thing=house&span=24h")
    expect(page.locator("#values strong").first).to_have_text("3 <b>")
    for name, note, drawn in [
        ("kwh", "sum per hour, in <b>", [5]),
        ("daily", "consumption per hour", [1]),
        ("energy_use", "raw samples", [2, 4]),
        ("wind", "mean direction", [0]),
    ]:
        expect(chart := page.locator("figure", has_text=name)).to_contain_text(note)
        assert plotted(chart) == drawn
