"""Held values, wide rows, values as of a time and descriptions, over HTTP."""

import csv

import pytest

from tests.server.helpers import bearer, serving
from tests.server.test_reading import T0, pages
from thinghistory import HistoryParameters
from thinghistory.server.config.config import Config


@pytest.fixture
def heaters(served):
    for name in "a", "b":
        served.recorder.thing(name).extend(
            [T0 + 1800, T0 + 19_800], {"kw": [2.0, 0.0], "mode": ["heat", "off"]}
        )
    return served


def test_pages_of_every_new_aggregate_equal_a_read(heaters):
    compute = "integral,coverage,duration,starts,median,p99.9,angle_avg,increase"
    query = {"sampling_window": "1h", "meter": "net", "fill": "previous"}
    found = [
        e
        for page in pages(heaters.client, "/api/history", "entries", compute=compute, limit=5, **query)
        for e in page
    ]
    read = heaters.recorder.read("*", HistoryParameters(compute=compute.split(","), **query))
    assert found == [entry.to_json() for entry in read]
    assert sum(entry["values"]["kw.Integral"] for entry in found) == 20


def test_wide_rows_as_json_pages_and_as_csv(heaters):
    query = {"sampling_window": "1h", "properties": "kw.Integral", "timezone": "Asia/Tokyo", "wide": "true"}
    found = list(pages(heaters.client, "/api/history", "rows", limit=3, **query))
    assert list(map(len, found)) == [2, 2, 2]
    assert found[0][1] == {"time": "2024-05-01T20:00:00+09:00", "a.kw.Integral": 2, "b.kw.Integral": 2}
    text = heaters.client.get("/api/history", params=query | {"format": "csv"}).text
    expected = [{key: str(cell) for key, cell in row.items()} for page in found for row in page]
    assert list(csv.DictReader(text.splitlines())) == expected
    assert heaters.client.get("/api/history?wide&things=none").json() == {"rows": [], "next": None}


def test_things_as_of_a_time(heaters):
    found = list(pages(heaters.client, "/api/things", "things", at=T0 + 3600, limit=1))
    assert [thing["values"] for page in found for thing in page] == [{"kw": 2, "mode": "heat"}] * 2


def test_descriptions_come_from_the_config_and_from_an_admin(tmp_path):
    rule = {"things": "plant/*", "properties": ["temp"], "unit": "°C", "valid": [-50, None]}
    config = {"descriptions": [rule], "tokens": [{"token": "w" * 32, "scope": "write"}]}
    with serving(tmp_path, config) as served:
        kind = {"things": "plant/a", "properties": "*", "kind": "gauge"}
        assert served.client.post("/api/descriptions", json=kind, headers=bearer("w" * 32)).status_code == 403
        assert served.client.post("/api/descriptions", json=kind).status_code == 204
        refused = served.client.post("/api/descriptions", json=kind | {"valid": [2, 1]})
        assert (refused.status_code, "upside down" in refused.text) == (400, True)
    with serving(tmp_path, config) as served:
        served.client.post("/api/updates", json={"thing": "plant/a", "values": {"temp": -999}})
        [thing] = served.client.get("/api/things").json()["things"]
        assert thing["values"] == {"temp": "-999"}
        assert thing["descriptions"] == {"temp": {"unit": "°C", "kind": "gauge", "valid": [-50, None]}}
        assert served.client.get("/api/descriptions").json()["descriptions"][1:] == [
            rule | {"things": ["plant/*"]}
        ]


def test_a_wrong_description_stops_the_start_with_its_place():
    with pytest.raises(ValueError, match=r"descriptions\[0\]: kind must be one of gauge"):
        Config.from_mapping({"descriptions": [{"things": "*", "properties": "*", "kind": "metre"}]})
