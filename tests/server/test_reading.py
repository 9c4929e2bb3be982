import csv
import time

import numpy as np
import pytest

from tests.server.helpers import serving
from thinghistory import HistoryParameters

T0 = 1_714_557_600  # 2024-05-01T10:00:00Z


@pytest.fixture(scope="module")
def plant():
    with serving(None) as served:
        seconds = T0 + np.arange(0, 600, 5.0)
        for number, name in enumerate(["plant/a", "plant/b", "cpu,host=x"]):
            served.recorder.thing(name).extend(seconds, {"temp": np.arange(120) // 7 + number})
        served.recorder.thing("=odd").update({"raw": b"\xff", "nan": float("nan"), "text": "=1+1"}, at=T0)
        yield served


def pages(client, path, key, **query):
    answer = client.get(path, params=query).json()
    yield answer[key]
    while answer["next"]:
        answer = client.get(answer["next"]).json()
        yield answer[key]


def test_things_have_their_current_values_and_time(plant):
    assert plant.client.get("/api/things", params={"things": ["=odd", "cpu,host=x"]}).json() == {
        "things": [
            {
                "thing": "=odd",
                "time": "2024-05-01T10:00:00Z",
                "values": {"raw": "/w==", "nan": None, "text": "=1+1"},
            },
            {"thing": "cpu,host=x", "time": "2024-05-01T10:09:55Z", "values": {"temp": 19}},
        ],
        "total": 2,
        "next": None,
    }


def test_things_are_searched_and_paged(plant):
    def names(**query):
        return [
            [each["thing"] for each in page] for page in pages(plant.client, "/api/things", "things", **query)
        ]

    assert names(limit=3) == [["=odd", "cpu,host=x", "plant/a"], ["plant/b"]]
    assert names(search="ANT/", limit=1) == [["plant/a"], ["plant/b"]]
    assert names(things="none") == [[]]


def test_names_that_look_like_globs_or_computed_keys_are_listed_as_they_are(client):
    things = {"a*": {"x.Avg": 1, "[y]": 2}, "ab": {"x": 3}}
    client.post("/api/updates", json=[{"thing": name, "values": values} for name, values in things.items()])
    found = list(pages(client, "/api/things", "things", limit=1))
    assert [(each["thing"], each["values"]) for [each] in found] == list(things.items())


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"changes_only": True},
        {"report_unchanged_properties": True, "properties": ["te*"]},
        {"compute": ["avg", "n"]},
        {"sampling_window": "1m", "compute": ["avg", "increase", "time_avg"], "timezone": "+05:30"},
    ],
    ids=str,
)
def test_pages_add_up_to_what_the_library_reads(plant, given):
    expected = [
        entry.to_json() for entry in plant.recorder.read("*", HistoryParameters(**given), start=T0 + 7)
    ]
    limit = 2 if len(expected) < 60 else 50
    found = list(pages(plant.client, "/api/history", "entries", start=T0 + 7, limit=limit, **given))
    assert [entry for page in found for entry in page] == expected
    assert len(found) == -(-len(expected) // limit) > 1


def test_times_in_a_query_as_people_type_them(plant):
    def first(query):
        return plant.client.get(f"/api/history?things=plant/a&limit=1&{query}").json()["entries"][0]["time"]

    assert first("start=2024-05-01T12:01:00+02:00") == first(f"start={T0 + 60}") == "2024-05-01T10:01:00Z"
    assert first("start=2024-05-01 12:01&timezone=Europe/Berlin") == "2024-05-01T12:01:00+02:00"
    assert first("start=2024-05-01&timezone=+01:00") == "2024-05-01T11:00:00+01:00"
    assert first(f"start=-{int(time.time()) - T0 - 300}s") in ("2024-05-01T10:05:05Z", "2024-05-01T10:05:10Z")


def test_csv_by_parameter_or_by_header(plant):
    query = "/api/history?things=plant/a&sampling_window=5m&compute=min,max"
    answer = plant.client.get(f"{query}&format=csv")
    assert answer.headers["content-type"].startswith("text/csv")
    assert answer.text == plant.client.get(query, headers={"Accept": "text/csv"}).text
    rows = list(csv.DictReader(answer.text.splitlines()))
    assert [(row["temp.Min"], row["temp.Max"]) for row in rows] == [("0.0", "8.0"), ("8.0", "17.0")]
    assert "'=1+1" in plant.client.get("/api/history?things==odd&format=csv").text


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sampling_windw=1m", "did you mean 'sampling_window'"),
        ("thing=a", "did you mean 'things'"),
        ("compute=mean", "Known: avg"),
        ("start=yesterday", "start must be a time"),
        ("start=2&end=1&format=csv", "start must not be after end"),
        ("changes_only=maybe", "changes_only must be"),
        ("limit=0", "limit: "),
        ("cursor=1", "cursor must be"),
    ],
)
def test_a_wrong_query_names_its_cause(plant, query, cause):
    answer = plant.client.get(f"/api/history?{query}")
    assert answer.status_code == 400
    assert cause in answer.json()["error"]
