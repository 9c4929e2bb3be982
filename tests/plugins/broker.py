"""A throwaway Mosquitto on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from paho.mqtt.publish import multiple

from tests.server.helpers import free_port
from tests.waiting import eventually


class Broker:
    """It keeps its sessions across `stop` and `start`. Leaving the `with` block stops it."""

    def __init__(self, directory, settings="allow_anonymous true"):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if self._program is None:
            pytest.skip("Mosquitto is not installed")
        self.directory, self.port = Path(directory) / "broker", free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.directory.mkdir()
        (self.directory / "mosquitto.conf").write_text(
            f"listener {self.port} 127.0.0.1\nuser {getpass.getuser()}\nmax_queued_messages 0\n"
            "set_tcp_nodelay true\n"
            f"persistence true\npersistence_location {self.directory}/\n{settings}\n"
        )
        self.start()

    def start(self):
        command = [self._program, "-c", self.directory / "mosquitto.conf"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        eventually(self._listens)

    def _listens(self):
        assert self._process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self._process.terminate()
        self._process.wait(30)

    def publish(self, topic, *payloads, retain=False, qos=1):
        multiple([(topic, payload, qos, retain) for payload in payloads], "127.0.0.1", self.port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
