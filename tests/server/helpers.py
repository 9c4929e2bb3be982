"""A service on loopback: on a thread of the test's own process, or as the real command."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from thinghistory.server.config.config import Config
from thinghistory.server.listening import HttpServer, bind
from thinghistory.server.service import Service

COMMAND = [sys.executable, "-c", "from thinghistory.cli.main import main; main()"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_for(url, token, verify=False):
    return httpx.Client(base_url=url, headers=bearer(token), timeout=60, trust_env=False, verify=verify)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def self_signed(directory):
    """The files of a certificate for 127.0.0.1."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    tls = {"certificate": str(directory / "cert.pem"), "key": str(directory / "key.pem")}
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", tls["certificate"], "-keyout", tls["key"]]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return tls


@contextmanager
def serving(directory, config=None):
    stop = threading.Event()
    with bind("127.0.0.1", 0) as listener, Service(directory, Config.from_mapping(config)) as service:
        server = HttpServer(service, listener, stop)
        thread = threading.Thread(target=server.serve_until_stopped)
        thread.start()
        try:
            with client_for(server.url, service.token) as client:
                yield SimpleNamespace(
                    client=client,
                    url=server.url,
                    token=service.token,
                    service=service,
                    recorder=service.recorder,
                )
        finally:
            stop.set()
            thread.join()


class Process:
    """`thinghistory serve`. It keeps its port across restarts, and leaving the `with` block kills it."""

    def __init__(self, directory, config=None, env=None):
        self.directory, self.config, self.env = Path(directory), config, env or {}
        self.log = self.directory.with_suffix(".log")
        self.port, self.process, self.client = 0, None, None

    def start(self):
        arguments = ["serve", self.directory, "--port", str(self.port)]
        if self.config is not None:
            (path := self.directory.with_suffix(".yml")).write_text(yaml.safe_dump(self.config))
            arguments += ["--config", path]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *arguments],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | self.env,
            )
        self.printed = "".join(self.process.stdout.readline() for _ in range(3))
        address = re.search(r"https?://127.0.0.1:(\d+)", self.printed)
        assert address, self.log.read_text()
        self.url, self.port = address[0], int(address[1])
        self.token = self.env.get("THINGHISTORY_TOKEN") or (self.directory / "token").read_text().strip()
        self.client = client_for(self.url, self.token)
        self.client.get("/health")
        return self

    def kill(self):
        self.process.kill()
        return self._wait()

    def stop(self):
        """Sends SIGTERM, and gives the exit status."""
        self.process.terminate()
        return self._wait()

    def _wait(self):
        status = self.process.wait(60)
        self.process.stdout.close()
        return status

    def __enter__(self):
        return self if self.process else self.start()

    def __exit__(self, *_):
        self.kill()
        self.client.close()
