import re

import httpx
import pytest

from tests.server.helpers import bearer, serving
from thinghistory.server.app import create_app

SCOPES = {"read", "consume", "write", "send", "admin"}
READERS, WRITERS = {"read", "consume", "admin"}, {"write", "admin"}
# Who may do more than GET. A route that is missing here is taken to be for the administrator alone.
ALLOWED = {
    "GET /ping": WRITERS,
    "POST /api/updates": WRITERS,
    "POST /write": WRITERS,
    "POST /api/v2/write": WRITERS,
    "POST /api/aggregators": WRITERS | {"send"},
    "POST /rpc/history": READERS | WRITERS,
    "POST /api/consumers/{token}/clear": {"consume", "admin"},
    "PUT /api/consumers/{token}": {"consume", "admin"},
    "DELETE /api/consumers/{token}": {"consume", "admin"},
}


@pytest.fixture(scope="module")
def guarded():
    with serving(None, {"tokens": [{"token": scope, "scope": scope} for scope in SCOPES]}) as served:
        yield served


def routes(served):
    paths = create_app(served.service).openapi()["paths"] | {"/openapi.json": ["get"]}
    assert len(paths) > 15
    for path in paths.keys() - {"/health"}:
        for method in map(str.upper, paths[path]):
            yield f"{method} {path}", method, re.sub(r"\{\w+\}", "x", path)


def test_every_route_needs_a_known_token(guarded):
    wrong = ["Bearer nonsense", "Bearer", guarded.token, "Basic !", b"Basic \xff", b"Bearer \xff"]
    with httpx.Client(base_url=guarded.url, trust_env=False) as stranger:
        for route, method, path in routes(guarded):
            for headers in [{}, *({"Authorization": each} for each in wrong)]:
                answer = stranger.request(method, path, headers=headers)
                assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer"), route
        assert [stranger.get(path).status_code for path in ("/health", "/", "/static/page.js")] == [200] * 3
        assert stranger.get("/static/..%2Ftokens.py").status_code == 404


def test_every_route_refuses_each_wrong_scope(guarded):
    for route, method, path in routes(guarded):
        answers = {scope: guarded.client.request(method, path, headers=bearer(scope)) for scope in SCOPES}
        let_in = {scope for scope, answer in answers.items() if answer.status_code != 403}
        assert let_in == ALLOWED.get(route, READERS if method == "GET" else {"admin"}), route


def test_each_rpc_method_has_its_scope_and_a_batch_needs_them_all(guarded):
    def status(scope, *methods):
        calls = [
            {"jsonrpc": "2.0", "id": 1, "method": m, "params": {"labela": scope, "event": {}}}
            for m in methods
        ]
        return guarded.client.post("/rpc/history", json=calls, headers=bearer(scope)).status_code

    assert status("write", "log", "deleteHistories") == 403
    assert guarded.recorder.store.count_histories() == 0
    for methods, allowed in [
        ("log", WRITERS),
        ("getHistory getHistories listDigests", READERS),
        ("deleteHistories registerDigest digestHistories updateDigest deleteDigest", {"admin"}),
    ]:
        for method in methods.split():
            assert {scope for scope in SCOPES if status(scope, method) != 403} == allowed, method


def test_only_an_administrator_makes_changes_or_deletes_a_mirror(guarded):
    mirrored = {"things": "*", "parameters": {"maintain_history_store": True}}
    assert guarded.client.put("/api/consumers/m", json=mirrored, headers=bearer("consume")).status_code == 403
    assert guarded.client.put("/api/consumers/m", json=mirrored).status_code == 200
    for method, query in ("PUT", "replace=true"), ("DELETE", "delete_store=true"):
        answer = guarded.client.request(
            method, f"/api/consumers/m?{query}", json={"things": "*"}, headers=bearer("consume")
        )
        assert answer.status_code == 403


def test_an_accounts_token_sends_to_its_own_aggregators_only():
    aggregators = [{"name": f"a{n}", "entity-id": n, "account-id": n, "data-type": "json"} for n in (1, 2)]
    with serving(None, {"tokens": [{"token": "one", "account-id": 1}], "aggregators": aggregators}) as served:
        paths = "/api/aggregators?type=jobconfig&id=1", "/api/aggregators?type=jobconfig&id=2", "/api/updates"
        answers = [
            served.client.post(path, content="[]", headers={"Authorization": "Token one"}) for path in paths
        ]
    assert [answer.status_code for answer in answers] == [202, 403, 403]
