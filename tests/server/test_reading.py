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


def rest(client, answer):
    entries = []
    while answer["next"]:
        answer = client.get(answer["next"]).json()
        entries += answer["entries"]
    return entries


@pytest.mark.parametrize("query", ["", "sampling_window=1d&compute=n", "compute=n&start=1"])
@pytest.mark.parametrize("gone", ["a", "ab", "abc"])
def test_no_entry_is_skipped_when_earlier_ones_of_its_time_go(served, query, gone):
    for name in "abcdef":
        served.recorder.thing(name).set("x", 1, at=T0)
    first = served.client.get(f"/api/history?limit=3&{query}").json()
    for name in gone:
        served.recorder.delete_thing(name)
    assert [entry["thing"] for entry in rest(served.client, first)] == ["d", "e", "f"]


def test_no_update_is_skipped_when_the_history_limit_takes_earlier_ones():
    def write(at, count):
        served.recorder.thing("a").extend(np.full(count, at), {"x": np.random.default_rng(at).random(count)})

    def held():
        return [entry.values for entry in served.recorder.read("a", end=T0 + 1)]

    with serving(None, {"history-limit": 1 << 20}) as served:
        for _ in range(4):
            served.recorder.thing("a").extend(np.full(2000, T0), {"x": np.arange(2000) + len(held())})
        first = served.client.get(f"/api/history?limit=3000&end={T0 + 1}").json()
        for at in range(T0 + 1, T0 + 1000):
            write(at, 1000)
            if len(held()) < 8000:
                break
        expected = [values for values in held() if values["x"] >= 3000]
        assert 0 < len(held()) < 8000
        assert [entry["values"] for entry in rest(served.client, first)] == expected


def test_no_window_comes_twice_while_things_write_into_it(served):
    served.recorder.thing("a").set("x", 1, at=0)
    for name in "bcd":
        served.recorder.thing(name).set("x", 1, at=T0)
    first = served.client.get(f"/api/history?limit=2&sampling_window=1h&start={T0}").json()
    for name in "ac":
        served.recorder.thing(name).set("x", 2, at=T0 + 1)
    assert [entry["thing"] for entry in first["entries"] + rest(served.client, first)] == ["b", "c", "d"]


@pytest.mark.parametrize(("query", "count"), [("", 6), ("sampling_window=36500d", 2)])
def test_pages_of_equal_updates_at_the_earliest_time(served, query, count):
    for name in "aabbaa":
        served.recorder.thing(name).set("x", 1, at=-8_999_999_999.5)
    first = served.client.get(f"/api/history?limit=1&{query}").json()
    assert len(rest(served.client, first)) == count - 1
