"""Requests mean what their writers meant."""

import pytest

from thinghistory.server.routes.forwarding import PLAYBACK

T0 = 1_714_557_600


def write(client, values):
    body = f'{{"thing": "a", "at": {T0}, "values": {values}}}'
    assert client.post("/api/updates", content=body).status_code == 204


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (2**64 + 1, str(2**64 + 1)),
        (-(2**63) - 1, str(-(2**63) - 1)),
        ([10**30], [str(10**30)]),
        (2**64 - 1, 2**64 - 1),
        (-(2**63), -(2**63)),
        ("100000000000000000000.5", 1e20),
    ],
)
def test_a_long_integer_stays_exact(client, written, kept):
    write(client, f'{{"v": {written}}}')
    assert client.get("/api/things").json()["things"][0]["values"] == {"v": kept}


def test_an_empty_parameter_is_not_given(client):
    client.put("/api/consumers/c", json={"things": "*"})
    write(client, '{"v": 1}')
    for path in (
        "/api/history?things=&start=&end=&limit=&sampling_window=&format=",
        "/api/consumers/c/history?after=&max_count=&timeout=",
    ):
        assert [entry["values"] for entry in client.get(path).json()["entries"]] == [{"v": 1}]
    assert client.put("/api/consumers/c?replace=", json={"things": "b"}).status_code == 409
    assert client.delete("/api/consumers/c?delete_store=").status_code == 400


def test_a_bare_flag_is_true(client):
    client.put("/api/consumers/c", json={"things": "*"})
    assert client.put("/api/consumers/c?replace", json={"things": "b"}).json()["things"] == ["b"]
    for query in ("count_only", "count_only=", "count_only&target=&start_date=&resend="):
        answer = client.post(f"{PLAYBACK}?{query}")
        assert (answer.status_code, answer.json()) == (200, {"count": 0})


def test_a_date_without_hyphens_is_a_date(client):
    write(client, '{"v": 1}')
    assert len(client.get("/api/history?start=20240501&end=20240502").json()["entries"]) == 1
    assert client.get("/api/history?start=20240502").json()["entries"] == []


def test_a_token_that_could_not_be_addressed_is_refused(client):
    assert client.put("/api/consumers/a/history", json={"things": "*"}).status_code == 400
    assert client.get("/api/consumers").json() == {"consumers": []}


def test_properties_named_as_the_columns_of_csv_keep_their_aggregates_beside_them(client):
    write(client, '{"end": 1, "thing": 2, "time": 3}')
    text = client.get("/api/history?format=csv&sampling_window=1h&compute=n").text
    assert text.splitlines()[0] == "thing,time,end,[end],end.N,[thing],thing.N,[time],time.N"
