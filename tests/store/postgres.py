"""A throwaway PostgreSQL on loopback.

Import the fixtures `postgres` and `postgres_url` into a conftest, or make a `Cluster` to stop and start.
"""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
fsync = off
shared_buffers = 64MB
"""


class Cluster:
    """A running server with a directory of its own. Leaving the `with` block removes both."""

    def __init__(self):
        pytest.importorskip("psycopg")
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")) or [shutil.which("pg_ctl")]
        if found[-1] is None:
            pytest.skip("PostgreSQL is not installed")
        self._programs = Path(found[-1]).parent
        self._user = "postgres" if os.geteuid() == 0 else None  # the server will not run as root
        self._names = itertools.count()
        self.directory = Path(tempfile.mkdtemp(prefix="thinghistory-postgres-"))
        if self._user:
            shutil.chown(self.directory, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"
        )
        with (self.directory / "data/postgresql.conf").open("a") as settings:
            settings.write(f"{SETTINGS}port = {self.port}\n")
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [self._programs / program, "-D", self.directory / "data", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self.directory, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self.directory / "log")

    def stop(self, check=True):
        """As abruptly as a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate", check=check)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_url(self):
        """The URL of an empty schema, which is many times quicker to make than a database."""
        import psycopg

        name = f"test_{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(check=False)
        shutil.rmtree(self.directory)


@pytest.fixture(scope="session")
def postgres():
    """A cluster that tests share: do not stop it."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_url()
