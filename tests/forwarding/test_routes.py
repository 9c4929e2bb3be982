"""Aggregators and playback through the service."""

import json

import pytest
import yaml

from tests.forwarding.helpers import START
from tests.server.helpers import bearer, serving
from tests.waiting import eventually

PLAYBACK = "/std/bpm/historical_data_playback"

AGGREGATORS = """
aggregators:
  - {name: as-xml, entity-id: 21, entity-type: jobconfig, account-id: 1, active: true,
     completion-size: 2, completion-timeout: 300, data-type: xml}
  - {name: as-json, entity-id: 22, entity-type: jobconfig, account-id: 1, active: true,
     completion-size: 2, completion-timeout: 300, data-type: json}
  - {name: as/record, entity-id: 23, entity-type: jobconfig, account-id: 2, active: true,
     completion-size: 2, completion-timeout: 300, data-type: record}
  - {name: resting, entity-id: 24, active: false, data-type: json}
playback-target: as-json
tokens:
  - {token: first-account, account-id: 1}
  - {token: reader, scope: read}
"""


@pytest.fixture
def service(tmp_path, listener):
    config = yaml.safe_load(AGGREGATORS) | {"listener-base-url": listener.url + "/"}
    with serving(tmp_path / "data", config) as running:
        yield running


def send(service, id, message, type="jobconfig", **headers):
    query = {"type": type, "id": id}
    return service.client.post("/api/aggregators", params=query, content=message, headers=headers)


@pytest.mark.parametrize(
    ("id", "message", "full", "rest", "content_type"),
    [
        (21, "<a/>", '<items type="array"><a/><a/></items>', '<items type="array"><a/></items>', "xml"),
        (22, '{"a": 1}', '[{"a": 1},{"a": 1}]', '[{"a": 1}]', "json"),
        (23, '"a","b"\n', '"a","b"\n"a","b"', '"a","b"', "text/plain"),
    ],
)
def test_each_data_type_completes_by_size_and_by_timeout(
    service, listener, id, message, full, rest, content_type
):
    for type in "jobconfig", "jobconfigs", "jobconfig":
        assert send(service, id, message, type).status_code == 202
    eventually(lambda: len(listener.requests) == 2)
    assert [request.body.decode() for request in listener.accepted()] == [full, rest]
    assert listener.requests[0].path == f"/ingest/api/jobconfigs/{id}/listener?messagename=msg1"
    assert content_type in listener.requests[0].headers["Content-Type"]


def test_a_wrong_request_gets_its_status_and_queues_nothing(service, listener):
    answers = [
        send(service, 99, "1"),
        send(service, 24, "1"),
        send(service, 22, "{"),
        send(service, 22, "1", "job"),
        send(service, "x", "1"),
        send(service, 23, "x" * (2**20 + 1)),
        send(service, 23, "1", **bearer("first-account")),
        send(service, 22, "1", **bearer("reader")),
        send(service, 22, "1", **bearer("unknown")),
    ]
    assert [answer.status_code for answer in answers] == [404, 409, 400, 400, 400, 413, 403, 403, 401]
    assert all(answer.json()["error"] for answer in answers)
    for _ in range(2):
        assert (
            send(service, 22, "7", **bearer("first-account"), **{"Idempotency-Key": "k"}).status_code == 202
        )
    service.service.forwarding.drain()
    assert [request.body for request in listener.requests] == [b"[7]"]


def test_what_is_set_aside_is_shown_and_sent_again(service, listener):
    listener.answer = lambda request: 422 if b"bad" in request.body else 200
    for message in "bad 1", "good", "bad 2", "good":
        send(service, 23, message)
    service.service.forwarding.drain()
    client, path = service.client, "/api/aggregators/as%2Frecord/set-aside"
    assert [each["message"] for each in client.get(path).json()["messages"]] == ["bad 1", "bad 2"]
    assert [each["set_aside"] for each in client.get("/api/aggregators").json()["aggregators"]] == [
        0,
        0,
        2,
        0,
    ]
    assert any(
        "set_aside" in line and line.endswith(" 2.0") for line in client.get("/metrics").text.split("\n")
    )
    listener.answer = lambda request: 200
    assert client.delete(path, headers=bearer("reader")).status_code == 403
    for method, tail in ("DELETE", ""), ("POST", "/resend"), ("GET", ""):
        assert "no parameter 'thru'" in client.request(method, f"{path}{tail}?thru=1").text
    assert client.delete(path, params={"through": 1}).json() == {"count": 1}
    assert client.post(f"{path}/resend").json() == {"count": 1}
    eventually(lambda: listener.requests[-1].body == b"bad 2" and listener.requests[-1].status == 200)


def test_playback(service, listener):
    def play(**query):
        started = service.client.post(PLAYBACK, params=query)
        assert started.status_code == 202
        eventually(lambda: service.client.get(started.json()["url"]).json()["state"] != "running")
        return service.client.get(started.json()["url"]).json()

    for number, name in enumerate("abc"):
        service.recorder.store.log([name], {"n": number}, at=START + number, seal=True)
    counted = service.client.post(f"{PLAYBACK}?count_only=true&end_date=2024-05-01T12:00:02+02:00")
    assert (counted.status_code, counted.json()) == (200, {"count": 2})
    assert play(containers=["a", "c"]) == {"state": "success", "result": {"count": 2}}
    counts = [play(**query)["result"]["count"] for query in ({"skip_duplicates_check": True}, {}, {})]
    assert counts == [3, 1, 0]
    assert play(resend=True, start_date="2024-05-01T10:00:02Z")["result"] == {"count": 1}
    service.service.forwarding.drain()
    assert [message["event"]["n"] for message in listener.messages()] == [0, 2, 1, 2]
    assert play(target="as/record")["result"] == {"count": 3}
    service.service.forwarding.drain()
    assert json.loads(listener.requests[-1].body.splitlines()[-1])["labels"] == ["c"]


def test_a_wrong_playback_gets_its_status(service):
    queries = ["target=nobody", "target=resting", "end-date=2024-05-01", "start_date=then", "containers="]
    statuses = [service.client.post(f"{PLAYBACK}?{query}").status_code for query in queries]
    assert statuses == [404, 409, 400, 400, 400]
    assert service.client.post(PLAYBACK, headers=bearer("reader")).status_code == 403
    assert service.client.get(f"{PLAYBACK}/unknown").status_code == 404
