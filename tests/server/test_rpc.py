import time

from prometheus_client.parser import text_string_to_metric_families

from tests.server.helpers import free_port, serving
from tests.waiting import eventually
from thinghistory.server.housekeeping import SHORTEST_WAIT
from thinghistory.server.routes import rpc_methods

T0 = 1_714_557_600_000
BATCH = {"labela": "batch", "labelb": 7}
DIGEST = {
    "name": "batches",
    "filter": {"key": "labela", "EQ": "batch"},
    "columns": [{"name": "litres", "type": "float", "operation": "sumvalue", "key": "litres"}],
}


def request(method, params=None, **more):
    return {"jsonrpc": "2.0", "method": method, "params": params} | more


def call(client, method, params=None, **headers):
    reply = client.post("/rpc/history", json=request(method, params, id=53), headers=headers).json()
    assert (reply["jsonrpc"], reply["id"]) == ("2.0", 53)
    return reply["result"] if "result" in reply else reply["error"]


def test_histories_are_logged_read_and_deleted(client):
    its_id = call(
        client, "log", BATCH | {"event": {"n": 2}, "timestamp": T0 + 1, "subject": {"recipe": "IPA"}}
    )["id"]
    call(client, "log", BATCH | {"event": {"n": 1}, "timestamp": T0, "seal": True})
    call(client, "log", {"labela": "other", "event": {}})
    history = call(client, "getHistory", BATCH)
    assert history.items() >= (BATCH | {"id": its_id, "subject": {"recipe": "IPA"}, "sealed": True}).items()
    assert [(each["timestamp"], each["event"]) for each in history["events"]] == [
        (T0, {"n": 1}),
        (T0 + 1, {"n": 2}),
    ]
    assert call(client, "getHistories", {"filter": DIGEST["filter"]}) == {
        "histories": [history],
        "next": None,
    }
    assert call(client, "deleteHistories", {"filter": DIGEST["filter"]}) == {"deleted": 1}
    assert call(client, "getHistory", BATCH) is None


def test_paging_skips_no_history_when_those_read_are_deleted(client):
    for number in range(5):
        call(client, "log", {"labela": number, "event": {}})
    read, page = [], {"next": 0}
    while page["next"] is not None:
        page = call(client, "getHistories", {"limit": 2, "after": page["next"]})
        for history in page["histories"]:
            read.append(history["labela"])
            call(client, "deleteHistories", {"filter": {"key": "id", "EQ": history["id"]}})
    assert read == [0, 1, 2, 3, 4]


def test_paging_repeats_no_event_when_earlier_ones_arrive(client, monkeypatch):
    monkeypatch.setattr(rpc_methods, "MOST_EVENTS", 2)
    for number in range(6):
        call(client, "log", BATCH | {"event": {"n": number}, "timestamp": T0 + number // 3})
    pages = [call(client, "getHistory", BATCH)]
    while pages[-1]["next"]:
        call(client, "log", BATCH | {"event": {"n": -1}, "timestamp": T0 - 1})
        pages.append(call(client, "getHistory", BATCH | {"after": pages[-1]["next"]}))
    assert [[each["event"]["n"] for each in page["events"]] for page in pages] == [[0, 1], [2, 3], [4, 5]]
    call(client, "log", {"labela": "other", "event": {}})
    refusal = call(client, "getHistory", {"labela": "other", "after": pages[0]["next"]})
    assert "after must be the id of an event in this history" in refusal["message"]


def test_a_digest_from_registering_to_deleting(client):
    assert call(client, "registerDigest", DIGEST)["created_views"] == ["dh_batches_vw"]
    its_id = call(client, "log", BATCH | {"event": {"litres": 480}})["id"]
    assert call(client, "digestHistories", {"name": "batches", "batchsize": 10})["totalNewRowsCount"] == 1
    rows = {"columns": ["PublicID", "litres"], "rows": [[its_id, 480]], "more": False}
    assert client.get("/api/digests/batches").json() == rows
    call(client, "updateDigest", {"name": "batches", "enabled": False})
    assert [(each["name"], each["enabled"]) for each in call(client, "listDigests")] == [("batches", False)]
    assert call(client, "deleteDigest", {"name": "batches"}) == {"digest_deleted": "batches"}
    assert client.get("/api/digests/batches").status_code == 404


def test_errors_have_the_standard_codes_and_name_their_cause(client):
    for method, params, code, cause in [
        ("getHistorie", {}, -32601, "did you mean 'getHistories'"),
        ("log", [1], -32602, "params must be an object"),
        ("log", {"event": {}}, -32602, "needs 'labela'"),
        ("log", {"labela": 1, "labelc": 1, "event": {}}, -32602, "needs 'labelb'"),
        ("log", BATCH | {"event": {}, "timestamp": "now"}, -32602, "epoch milliseconds"),
        ("log", BATCH | {"event": {}, "sealed": True}, -32602, "did you mean 'seal'"),
        ("deleteHistories", {}, -32602, "needs a filter"),
        ("digestHistories", {"name": "none"}, -32602, "no digest"),
    ]:
        error = call(client, method, params)
        assert (error["code"], cause in error["message"]) == (code, True), error
    for body, code in (b"{", -32700), (b"[]", -32600), (b'{"method": "log"}', -32600):
        answer = client.post("/rpc/history", content=body)
        assert (answer.status_code, answer.json()["error"]["code"]) == (400, code)


def test_batches_and_notifications(client):
    log = request("log", BATCH | {"event": {}})
    assert client.post("/rpc/history", json=log).status_code == 204
    replies = client.post("/rpc/history", json=[log, 1, request("getHistory", BATCH, id="a")]).json()
    assert [reply["id"] for reply in replies] == [None, "a"]
    assert replies[1]["result"]["eventcount"] == 2


def test_a_repeated_key_logs_once_also_after_a_restart(tmp_path):
    results = []
    for _ in range(2):
        with serving(tmp_path) as served:
            results.append(
                call(served.client, "log", BATCH | {"event": {}, "seal": True}, **{"Idempotency-Key": "k"})
            )
            assert call(served.client, "getHistory", BATCH)["eventcount"] == 1
    assert results[0] == results[1]


def test_digests_run_at_their_frequency_and_records_expire_unasked(tmp_path):
    idle = DIGEST | {"name": "idle", "frequency": 1, "enabled": False}
    with serving(tmp_path, {"digests": [DIGEST | {"frequency": 1}, idle]}) as served:
        eventually(lambda: served.client.get("/api/status").json()["digests"])
        call(served.client, "log", BATCH | {"event": {"litres": 5}})
        assert eventually(lambda: served.client.get("/api/digests/batches").json()["rows"])[0][1] == 5
        assert served.client.get("/api/digests/idle").json()["rows"] == []
        call(served.client, "deleteDigest", {"name": "batches"})
        call(served.client, "log", BATCH | {"event": {}, "expires_after": "300ms"})
        eventually(lambda: served.recorder.store.next_expiry() is None)


def test_a_stream_of_calls_does_not_keep_the_housekeeper_running(served, monkeypatch):
    rounds, began = [], time.monotonic()
    monkeypatch.setattr(served.recorder.store, "run_due_digests", lambda: rounds.append(1) or {})
    for _ in range(50):
        call(served.client, "log", BATCH | {"event": {}})
    eventually(lambda: rounds)
    assert len(rounds) <= 2 + (time.monotonic() - began) / SHORTEST_WAIT


def test_a_request_that_crashes_is_counted(served, monkeypatch):
    monkeypatch.setattr(served.recorder, "current", lambda _: 1 / 0)
    assert served.client.get("/api/things").status_code == 500
    assert served.service.answers == {500: 1}


def test_a_store_that_is_down_stops_no_recording_and_shows_no_password(tmp_path, caplog):
    config = {"store-url": f"postgresql://me:hunter22@127.0.0.1:{free_port()}/db", "digests": [DIGEST]}
    with serving(tmp_path, config) as served:
        assert served.client.post("/write", content="m x=1").status_code == 204
        error, status = call(served.client, "listDigests"), served.client.get("/api/status")
    assert (error["code"], "127.0.0.1" in status.json()["store_error"]) == (-32000, True)
    assert "hunter22" not in status.text + error["message"] + caplog.text


def test_metrics(tmp_path):
    token = 'a "quoted"\nname'
    config = {
        "consumers": [{"token": token, "things": "m", "parameters": {"max_count": 1}}],
        "aggregators": [{"name": "up", "entity-id": 1, "data-type": "json"}],
    }
    with serving(tmp_path, config) as served:
        served.client.post("/write?precision=s", content="m x=1,y=2 1\nm x=1 2")
        served.client.post("/api/aggregators?type=jobconfig&id=1", content="{}")
        families = text_string_to_metric_families(served.client.get("/metrics").text)
    found = {
        (s.name.removeprefix("thinghistory_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }
    expected = {
        ("samples_total",): 3,
        ("late_windows_total",): 0,
        ("disk_failing",): 0,
        ("consumer_lost_total", token): 1,
        ("aggregator_queued", "up"): 1,
        ("http_requests_total", "204"): 1,
    }
    assert found.items() >= expected.items()
    assert min(found["consumer_lag_seconds", token], found["disk_free_bytes",]) > 1e6
