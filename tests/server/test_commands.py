"""`serve` and `demo` as real processes."""

import gzip
import itertools
import re
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.server.helpers import COMMAND, Process, client_for, self_signed, serving
from tests.waiting import eventually
from thinghistory import Recorder


def run(*arguments, command=COMMAND):
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=100)


def test_it_starts_with_no_config_on_loopback_and_stops_on_sigterm(tmp_path):
    with Process(tmp_path / "data") as service, ThreadPoolExecutor() as pool:
        assert (tmp_path / "data/token").stat().st_mode & 0o777 == 0o600
        assert f"The page is at {service.url}/\n" in service.printed
        assert service.token not in service.printed
        listening = [
            c.laddr.ip for c in psutil.Process(service.process.pid).net_connections() if c.status == "LISTEN"
        ]
        assert listening == ["127.0.0.1"]

        second = run("serve", tmp_path / "other", "--port", service.port)
        assert (second.returncode, "Address already in use" in second.stderr) == (1, True)
        assert not (tmp_path / "other").exists()

        service.client.put("/api/consumers/c", json={"things": "*"})
        poll = pool.submit(service.client.get, "/api/consumers/c/history?timeout=1h")
        time.sleep(0.5)
        assert service.stop() == 0
        assert poll.result().json()["entries"] == []
        assert service.log.read_text() == ""


def test_what_was_answered_survives_kills_and_a_retry_adds_nothing(tmp_path):
    config = {"consumers": [{"token": "c", "things": "lines"}]}
    with Process(tmp_path / "data", config, {"THINGHISTORY_TOKEN": "given"}) as service:
        done, answered = threading.Event(), {"lines": [], "json": []}

        def device(kind):
            with client_for(service.url, "given") as client:
                for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                    while kind == "lines" and not post(client, "/write", f"lines n={n}i", f"k{n}"):
                        time.sleep(0.02)
                    if kind == "lines" or post(
                        client, "/api/updates", f'{{"thing": "json", "values": {{"n": {n}}}}}', ""
                    ):
                        answered[kind].append(n)

        def post(client, path, body, key):
            with suppress(httpx.TransportError):
                return client.post(path, content=body, headers={"Idempotency-Key": key}).raise_for_status()
            time.sleep(0.02)
            return None

        with ThreadPoolExecutor() as pool:
            devices = [pool.submit(device, kind) for kind in answered]
            try:
                for goal in 10, 30:
                    eventually(lambda goal=goal: len(answered["lines"]) > goal)
                    through = service.client.get("/api/consumers/c/history?max_count=3").json()["entries"][
                        -1
                    ]["sequence"]
                    service.client.post("/api/consumers/c/clear", json={"through": through})
                    service.kill()
                    service.start()
            finally:
                done.set()
        assert [each.result() for each in devices] == [None, None]
        assert post(service.client, "/write", "lines n=0i", "k0")
    assert not (tmp_path / "data/token").exists()
    with Recorder(tmp_path / "data") as recorder:
        assert [entry.values["n"] for entry in recorder.read("lines")] == answered["lines"]
        assert {entry.values["n"] for entry in recorder.read("json")} >= set(answered["json"]) != set()
        assert recorder.consumer("c").get_thing_history()[0].sequence == 7


def test_the_token_is_the_same_after_a_restart(tmp_path):
    with serving(tmp_path) as first:
        pass
    with serving(tmp_path) as second:
        assert second.token == first.token


def test_bodies_past_a_limit_are_refused_in_bounded_memory(tmp_path):
    def peak():
        return (
            int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{service.process.pid}/status").read_text())[1])
            << 10
        )

    bomb = gzip.compress(bytes(64 << 20), 1) * 64  # 4 GiB
    zipped = {"Content-Encoding": "gzip"}
    with Process(tmp_path / "data") as service:
        before = peak()
        for path in "/api/updates", "/write", "/rpc/history":
            assert service.client.post(path, content=bomb, headers=zipped).status_code == 413
            assert service.client.post(path, content=(bytes(1 << 20) for _ in range(40))).status_code == 413
        for body, status in (b"[" * 100_000, 400), (b"[" + b"[]," * 10_000_000 + b"[]]", 413):
            assert (
                service.client.post(
                    "/api/updates", content=gzip.compress(body, 1), headers=zipped
                ).status_code
                == status
            )
        for body in b"\n" * 30_000_000, b"m x=1" + b",x=1" * 7_000_000:
            assert service.client.post("/write", content=body).status_code == 413
        nested = '{"thing": "a", "values": {"x": %s}}' % ("[" * 900 + "]" * 900)
        assert "nested more than 64" in service.client.post("/api/updates", content=nested).text
        with socket.create_connection(("127.0.0.1", service.port), timeout=20) as connection:
            head = f"POST /write HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.token}\r\n"
            connection.sendall(f"{head}Content-Length: {10**12}\r\n\r\n".encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
        assert peak() - before < 200 << 20
        assert service.client.get("/api/things").json()["things"] == []


def test_headers_that_never_end_are_cut_off(served):
    with socket.create_connection(("127.0.0.1", served.client.base_url.port), timeout=20) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\nX-Long: ")
        with pytest.raises(ConnectionError):
            for _ in range(64):
                connection.sendall(b"x" * (1 << 20))
    assert served.client.get("/health").status_code == 200


def test_tls(tmp_path):
    tls = self_signed(tmp_path)
    trust = ssl.create_default_context(cafile=tls["certificate"])
    with serving(None, {"tls": tls}) as served, client_for(served.url, served.token, trust) as client:
        assert served.url.startswith("https://")
        assert client.get("/api/things").status_code == 200


def without_the_extra():
    hidden = dict.fromkeys(["fastapi", "uvicorn", "yaml", "paho", "httpx", "plotly", "prometheus_client"])
    return [sys.executable, "-c", f"import sys; sys.modules.update({hidden}); {COMMAND[-1]}"]


def test_serve_without_its_extra_gives_the_install_command(tmp_path):
    done = run("serve", tmp_path, command=without_the_extra())
    assert (done.returncode, "pip install '.[server]'" in done.stderr) == (1, True)


def test_the_demo_needs_no_extra_and_ends_by_itself():
    done = run("demo", command=without_the_extra())
    assert (done.returncode, done.stderr) == (0, "")
    assert len(re.findall(r"garden/greenhouse +humidity", done.stdout)) >= 3
    late, reopened = re.findall(r".*plant/boiler .* 95\.00 .* revised", done.stdout)
    assert late == reopened


def test_the_served_demo_has_a_month_of_devices_and_this_machine_and_leaves_nothing():
    with subprocess.Popen(
        [*COMMAND, "demo", "--serve", "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            url, token = re.search(r"(http://\S+)/#token=(\S+)", demo.stdout.readline()).groups()
            with client_for(url, token) as client:
                assert eventually(lambda: client.get("/api/things?things=this machine").json()["things"])
                days = client.get(
                    "/api/history?things=plant/meter&sampling_window=1d&compute=increase"
                ).json()
                directory = client.get("/api/status").json()["directory"]
        finally:
            demo.send_signal(signal.SIGINT)
    assert all(5 < day["values"]["energy_kwh.Increase"] < 40 for day in days["entries"][1:-1])
    assert (len(days["entries"]), demo.returncode, Path(directory).exists()) == (32, 0, False)
