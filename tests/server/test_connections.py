"""Clients that a library for tests does not imitate, on plain sockets."""

import gc
import json
import socket
import tempfile
import time
from http.client import HTTPResponse

import numpy as np
import pytest

from tests.server.helpers import serving
from tests.waiting import eventually
from thinghistory.server import listening

OFFER = "Upgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\nConnection: Upgrade, HTTP2-Settings"


def connect(served):
    return socket.create_connection(("127.0.0.1", served.client.base_url.port), timeout=30)


def head(served, line, *fields):
    lines = f"{line} HTTP/1.1", "Host: x", f"Authorization: Bearer {served.token}", *fields, "", ""
    return "\r\n".join(lines).encode()


def answer(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


@pytest.mark.parametrize("pause", [0, 0.05])
@pytest.mark.parametrize(
    ("framing", "body"),
    [("Content-Length: 6", b"a x=%di"), ("Transfer-Encoding: chunked", b"6\r\na x=%di\r\n0\r\n\r\n")],
)
def test_a_write_that_offers_http2_is_recorded(served, framing, body, pause):
    with connect(served) as connection:
        for value, offer in enumerate([OFFER, OFFER, f"{OFFER}, close"]):
            request = head(served, "POST /write", offer, framing) + body % value
            for piece in (request[:40], request[40:-3], request[-3:]) if pause else [request]:
                connection.sendall(piece)
                time.sleep(pause)
            assert answer(connection)[0] == 204
    assert [entry.values["x"] for entry in served.recorder.read("a")] == [0, 1, 2]


def test_an_address_that_is_not_encoded_is_told_so(served):
    with connect(served) as connection:
        connection.sendall(head(served, "GET /api/things?things=Küche"))
        status, body = answer(connection)
    assert (status, "percent-encode" in json.loads(body)["error"]) == (400, True)


def test_an_export_whose_client_leaves_frees_its_files(served, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    served.recorder.thing("a" * 200).extend(np.arange(100_000.0), {"x": np.arange(100_000)})
    gc.disable()  # in a quiet service, a collection may be hours away
    try:
        with connect(served) as connection:
            connection.sendall(head(served, "GET /api/history?format=csv"))
            eventually(lambda: list(tmp_path.glob("thinghistory-*")))
        eventually(lambda: not list(tmp_path.glob("thinghistory-*")))
    finally:
        gc.enable()


def test_a_client_that_stalls_is_cut_off_at_the_stop(monkeypatch, caplog):
    monkeypatch.setattr(listening, "GRACE_SECONDS", 0.2)
    with serving(None) as served:
        connection = connect(served)
        connection.sendall(head(served, "POST /write", "Content-Length: 100") + b"a x=1")
        served.client.get("/health")
    with connection, pytest.raises(ConnectionResetError):
        answer(connection)
    assert not caplog.records
