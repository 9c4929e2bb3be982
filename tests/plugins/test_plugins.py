import shutil
import tomllib
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from sqlalchemy import create_engine

from tests.server.helpers import serving
from tests.store.postgres import postgres, postgres_url  # noqa: F401
from tests.waiting import eventually
from thinghistory import InvalidValueError, Recorder
from thinghistory.plugins import Plugin, Settings, Supervisor, load

EXAMPLE = Path(__file__).parents[2] / "examples" / "third_party_plugin"


@contextmanager
def running(kind, **settings):
    with Recorder() as recorder:
        supervisor = Supervisor(kind, recorder, Settings(settings, "plugins[0]", "test"))
        supervisor.start()
        try:
            yield supervisor, recorder
        finally:
            supervisor.stop()


class Flaky(Plugin):
    broken, ready = True, False

    def run(self, stop):
        if self.broken:
            raise OSError("no login with hunter22 at db://me:s%40cret@host")
        self.ready = True
        stop.wait()

    def status(self):
        return {"ready": self.ready, "last": "tried s@cret"}


def test_a_failing_plugin_is_shown_without_its_secrets_and_restarted(caplog):
    with running(Flaky, password="hunter22", url="db://me:s%40cret@host") as (supervisor, _):
        eventually(lambda: supervisor.status()["failures"] > 1)
        status = supervisor.status()
        assert (status["state"], status["error"]) == (
            "failing",
            "OSError: no login with *** at db://me:***@host",
        )
        assert status["details"] == {"last": "tried ***"}
        supervisor.plugin.broken = False
        eventually(lambda: supervisor.status()["state"] == "running")
    assert supervisor.status()["state"] == "stopped"
    assert (caplog.text.count("will be restarted"), "hunter22" in caplog.text) == (1, False)


def test_a_constructor_that_raises_is_a_fault_of_the_config():
    class Picky(Flaky):
        def __init__(self, recorder, settings):
            int(settings["password"])

    with (
        pytest.raises(InvalidValueError, match=r"plugins\[0\]: ValueError: .*'\*\*\*'"),
        running(Picky, password="hunter22"),
    ):
        pass


def test_the_example_is_found_through_its_entry_point(tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    [(group, entries)] = project["entry-points"].items()
    site = shutil.copytree(EXAMPLE, tmp_path / "site")
    (info := site / "example-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    monkeypatch.syspath_prepend(site)
    config = {
        "plugins": [
            {
                "use": "number-file",
                "path": str(tmp_path / "t"),
                "thing": "pi",
                "interval": "20ms",
                "divide-by": 1000,
            }
        ]
    }
    with serving(None, config) as served:
        eventually(lambda: served.client.get("/api/status").json()["plugins"][0]["state"] == "failing")
        assert 'thinghistory_plugin_failing{plugin="number-file"} 1.0' in served.client.get("/metrics").text
        (tmp_path / "t").write_text("48250\n")
        eventually(lambda: served.recorder.thing("pi").values == {"value": 48.25})


def test_system(monkeypatch):
    def sensor(label, current):
        return type("Sensor", (), {"label": label, "current": current})

    chips = {
        "cpu_thermal": [sensor("", 48.0)],
        "nvme": [sensor("A", 30.0), sensor("B", 31.0), sensor("B", 32.0)],
    }
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: chips, raising=False)
    with running(load("system"), interval="20ms") as (_, recorder):
        values = eventually(lambda: recorder.thing("system").values)
    assert 0 < values["memory_available_bytes"] < psutil.virtual_memory().total
    assert values.keys() >= {"load", "cpu_percent", "disk_free_bytes"}
    assert {name.removeprefix("temperature/"): v for name, v in values.items() if "/" in name} == {
        "cpu_thermal": 48.0, "nvme/A": 30.0, "nvme/1": 31.0, "nvme/2": 32.0
    }  # fmt: skip


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    url = (
        f"sqlite:///{tmp_path}/erp.db"
        if request.param == "sqlite"
        else request.getfixturevalue("postgres_url")
    )
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))

    def execute(sql):
        with engine.begin() as connection:
            result = connection.exec_driver_sql(sql)
            return result.scalar() if result.returns_rows else None

    execute("CREATE TABLE tanks (id integer PRIMARY KEY, level numeric(5, 2), filled date, note text)")
    settings = {"url": url, "update_table_name": "changes", "primary_id_column": "id", "watch": "tanks"}
    yield execute, settings | {"single_item_sql": "SELECT * FROM tanks WHERE id = :key", "interval": "20ms"}
    engine.dispose()


def test_table_rows_become_things(database):
    execute, settings = database
    with running(load("table"), prefix="tank/", **settings) as (supervisor, recorder):
        eventually(lambda: supervisor.plugin.status()["ready"])
        for count, statement in enumerate(
            [
                "INSERT INTO tanks VALUES (7, 1.25, '2024-05-01', NULL)",
                "UPDATE tanks SET level = 2.5",
                "DELETE FROM tanks",
                "INSERT INTO tanks VALUES (7, 0.5, '2024-05-01', 'new')",
            ],
            1,
        ):
            execute(statement)
            eventually(lambda count=count: supervisor.status()["details"]["rows"] == count)
        execute(
            "INSERT INTO changes (event_type, item_key) "
            "VALUES ('rename', '7'), ('add', NULL), ('add', '8'), ('add', 'x')"
        )
        eventually(lambda: execute("SELECT count(*) FROM changes") == 0)
        row = {"id": 7, "level": 1.25, "filled": "2024-05-01", "note": None}
        assert [entry.values for entry in recorder.read("tank/*")] == [
            row,
            row | {"level": 2.5},
            {"deleted": True},
            row | {"level": 0.5, "note": "new", "deleted": False},
        ]
        assert supervisor.status()["details"]["bad"] >= 2


def test_events_stay_while_the_query_is_wrong(database):
    execute, settings = database
    with running(
        load("table"), **settings | {"single_item_sql": "SELECT levl FROM tanks WHERE id = :key"}
    ) as (supervisor, _):
        eventually(lambda: supervisor.plugin.status()["ready"])
        execute("INSERT INTO tanks (id) VALUES (1)")
        assert "levl" in eventually(lambda: supervisor.status()["error"])
    assert execute("SELECT count(*) FROM changes") == 1


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_an_event_that_cannot_be_removed_is_recorded_once(database):
    execute, settings = database
    with running(load("table"), **settings) as (supervisor, recorder):
        eventually(lambda: supervisor.plugin.status()["ready"])
        execute("CREATE TRIGGER stuck BEFORE DELETE ON changes BEGIN SELECT RAISE(ABORT, 'full'); END")
        execute("INSERT INTO tanks (id, level) VALUES (7, 1.5)")
        eventually(lambda: supervisor.status()["failures"] > 1)
        execute("DROP TRIGGER stuck")
        eventually(lambda: execute("SELECT count(*) FROM changes") == 0)
        execute("UPDATE tanks SET level = 1.5")
        eventually(lambda: execute("SELECT count(*) FROM changes") == 0)
        assert [entry.values["level"] for entry in recorder.read("7")] == [1.5, 1.5]


def test_two_columns_of_one_name_do_not_hide_each_other(database):
    execute, settings = database
    sql = "SELECT id, level, id, note AS level FROM tanks WHERE id = :key"
    with running(load("table"), **settings | {"single_item_sql": sql}) as (supervisor, _):
        eventually(lambda: supervisor.plugin.status()["ready"])
        execute("INSERT INTO tanks VALUES (7, 1.25, NULL, 'full')")
        assert "two columns named 'level'" in eventually(lambda: supervisor.status()["error"])
    assert execute("SELECT count(*) FROM changes") == 1


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_long_whole_numbers_keep_their_digits(database):
    execute, settings = database
    sim = 89490200001234567890
    sql = f"SELECT {2**64 - 1} AS a, {sim} AS b, jsonb_build_object('sim', {sim}, 'on', true) AS c"
    settings |= {"single_item_sql": f"{sql} FROM tanks WHERE id = :key"}
    with running(load("table"), **settings) as (supervisor, recorder):
        eventually(lambda: supervisor.plugin.status()["ready"])
        execute("INSERT INTO tanks (id) VALUES (7)")
        values = eventually(lambda: recorder.thing("7").values)
    assert values == {"a": 2**64 - 1, "b": str(sim), "c": {"sim": str(sim), "on": True}}
