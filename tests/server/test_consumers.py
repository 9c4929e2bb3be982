import json
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse

from tests.server.helpers import serving
from tests.waiting import eventually

T0 = 1_714_557_600
MINUTES = {
    "things": "plant/*",
    "parameters": {"sampling_window": "1m", "cooldown_period": "20ms", "compute": ["avg"]},
}


def write(client, *seconds):
    updates = [{"thing": "plant/a", "values": {"x": each}, "at": T0 + each} for each in seconds]
    assert client.post("/api/updates", json=updates).status_code == 204


def sequences(client, query=""):
    return [entry["sequence"] for entry in client.get(f"/api/consumers/c/history?{query}").json()["entries"]]


def waiting(served):
    return sum(map(len, list(served.recorder._engine.waiters._callbacks.values())))


def test_register_poll_clear_and_unregister(client):
    assert client.put("/api/consumers/c", json=MINUTES).json()["persistent"] is True
    write(client, 0, 30, 60, 120)
    answer = client.get("/api/consumers/c/history?min_count=2&max_count=1&timeout=20").json()
    first = {"sequence": 1, "thing": "plant/a", "time": "2024-05-01T10:00:00Z", "end": "2024-05-01T10:01:00Z"}
    assert answer == {"entries": [first | {"values": {"x": 30, "x.Avg": 15.0}}], "pending": 1, "lost": 0}
    assert sequences(client) == sequences(client) == [1, 2]
    assert sequences(client, "after=1") == [2]
    assert client.post("/api/consumers/c/clear", json={"through": 1}).status_code == 204
    assert sequences(client, "max_count=0&timeout=20") == [2]
    assert client.get("/api/consumers/c").json()["uncleared"] == 1
    assert [each["token"] for each in client.get("/api/consumers").json()["consumers"]] == ["c"]
    assert client.delete("/api/consumers/c").status_code == 204
    gone = [
        client.get("/api/consumers/c"),
        client.get("/api/consumers/c/history"),
        client.delete("/api/consumers/c"),
        client.post("/api/consumers/c/clear", json={"through": 1}),
    ]
    assert [answer.status_code for answer in gone] == [404] * 4


def test_clearing_spares_what_was_never_handed_out_and_a_poll_counts_what_was_lost(client):
    client.put("/api/consumers/c", json={"things": "*", "parameters": {"max_count": 2}})
    write(client, 1, 2, 3)
    client.post("/api/consumers/c/clear", json={"through": 3})
    answer = client.get("/api/consumers/c/history").json()
    assert ([entry["sequence"] for entry in answer["entries"]], answer["lost"]) == ([2, 3], 1)


def test_a_known_token_resumes_and_changes_only_when_asked(client):
    client.put("/api/consumers/site%2F1 é", json=MINUTES)
    assert client.put("/api/consumers/site%2F1 é", json=MINUTES).json()["token"] == "site/1 é"
    refusal = client.put("/api/consumers/site%2F1 é", json=MINUTES | {"things": "*"})
    assert (refusal.status_code, refusal.json()["error"].endswith("add ?replace=true to change it")) == (
        409,
        True,
    )
    assert client.put("/api/consumers/site%2F1 é?replace=true", json={"things": "*"}).json()["things"] == [
        "*"
    ]


def test_wrong_registrations_name_their_cause(client, tmp_path):
    elsewhere = {"maintain_history_store": True, "history_store_parameters": {"url": str(tmp_path / "x.db")}}
    for body, status, cause in [
        ({}, 400, "needs 'things'"),
        ({"things": {"a": 1}}, 400, "things must be"),
        ({"things": "*", "params": {}}, 400, "did you mean 'parameters'"),
        ({"things": "*", "parameters": {"window": "1m"}}, 400, "did you mean"),
        ({"things": "*", "parameters": {"compute": ["avg"]}}, 400, "need a sampling_window"),
        ({"things": "*", "parameters": elsewhere}, 403, "only in the config file"),
    ]:
        answer = client.put("/api/consumers/c", json=body)
        assert (answer.status_code, cause in answer.text) == (status, True), answer.text
    assert client.get("/api/consumers").json() == {"consumers": []}


def test_entries_that_wait_for_an_aggregator_or_a_mirror_cannot_be_taken(tmp_path):
    config = {
        "consumers": [
            {"token": "c"} | MINUTES,
            {"token": "m", "things": "*", "parameters": {"maintain_history_store": True}},
        ],
        "aggregators": [{"name": "up", "entity-id": 1, "data-type": "json", "source": "c"}],
    }
    with serving(tmp_path, config) as served:
        answers = [
            served.client.post("/api/consumers/c/clear", json={"through": 1}),
            served.client.post("/api/consumers/m/clear", json={"through": 1}),
            served.client.put("/api/consumers/c?replace=true", json={"things": "none"}),
            served.client.delete("/api/consumers/c"),
        ]
    assert [answer.status_code for answer in answers] == [409] * 4


def poll_on_a_socket(served):
    connection = socket.create_connection(("127.0.0.1", served.client.base_url.port), timeout=30)
    head = "GET /api/consumers/c/history?timeout=60 HTTP/1.1\r\nHost: x\r\n"
    connection.sendall(f"{head}Authorization: Bearer {served.token}\r\n\r\n".encode())
    return connection


def test_500_waiting_polls_hold_no_thread_each(served):
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, 2048), most))  # both ends are in this process
    served.client.put("/api/consumers/c", json={"things": "*"})
    before = threading.active_count()
    with ExitStack() as stack:
        polls = [stack.enter_context(poll_on_a_socket(served)) for _ in range(500)]
        eventually(lambda: waiting(served) == len(polls))
        assert threading.active_count() - before < 50
        write(served.client, 7)
        for poll in polls:
            with HTTPResponse(poll) as answer:
                answer.begin()
                assert json.load(answer)["entries"][0]["values"] == {"x": 7}


def test_a_poll_ends_when_its_client_leaves_or_its_time_is_up(served):
    served.client.put("/api/consumers/c", json={"things": "*"})
    with poll_on_a_socket(served):
        eventually(lambda: waiting(served))
    eventually(lambda: not waiting(served))
    assert sequences(served.client, "timeout=50ms") == []


def test_unregistering_ends_a_waiting_poll(served):
    served.client.put("/api/consumers/c", json={"things": "*"})
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(served.client.get, "/api/consumers/c/history?timeout=50")
        eventually(lambda: waiting(served))
        served.client.delete("/api/consumers/c")
    assert poll.result().status_code == 404


def test_a_poll_that_waits_for_a_busy_recorder_holds_up_no_other_request(served):
    served.client.put("/api/consumers/c", json={"things": "*"})
    engine = served.recorder._engine
    with poll_on_a_socket(served):
        eventually(lambda: waiting(served))
        with engine._lock:  # as during a long registration
            engine.waiters.wake("c")
            for _ in range(3):
                assert served.client.get("/health", timeout=5).status_code == 200


def test_a_misspelt_parameter_is_refused(client):
    client.put("/api/consumers/c", json={"things": "*"})
    assert "did you mean 'after'" in client.get("/api/consumers/c/history?afer=1").text
    assert "did you mean 'delete_store'" in client.delete("/api/consumers/c?delete-store").text
    assert "did you mean 'child'" in client.get("/api/digests/d?chld=steps").text
