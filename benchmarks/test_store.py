"""The mirror against the driver's bulk insert, and a digest against one hand-written query."""

import itertools
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import psycopg
import pytest

from benchmarks.conftest import best_of
from tests.store.postgres import postgres  # noqa: F401
from thinghistory import HistoryParameters, Recorder, Rows
from thinghistory.store import HistoryStore
from thinghistory.store.mirroring.mirror import Mirror

T0 = 1_714_557_600
BATCH = 10_000  # as the pump sends them
UPDATES, SECONDS = HistoryParameters(), HistoryParameters(sampling_window="1s")


class SQLite:
    name, bulk, mirror_target = "SQLite", "executemany", "0.5x"
    entries = "CREATE TABLE entries (thing TEXT, time INTEGER, body TEXT)"
    last_entries = "SELECT body FROM entries ORDER BY rowid DESC LIMIT 100"
    number = "e.body ->> '{}'"

    def __init__(self, directory):
        self._paths = (directory / f"{n}.sqlite" for n in itertools.count())

    def new_url(self):
        return next(self._paths)

    def connect(self, url):
        """With the store's own durability: a commit survives a power cut."""
        connection = sqlite3.connect(url)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        return closing(connection)

    def insert(self, connection, rows):
        connection.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)

    def settle(self, url):
        pass


class PostgreSQL:
    name, bulk, mirror_target = "PostgreSQL", "COPY", ""
    entries = "CREATE TABLE entries (thing text, time bigint, body jsonb)"
    last_entries = "SELECT body::text FROM entries ORDER BY ctid DESC LIMIT 100"
    number = "(e.body -> '{}')::numeric"

    def __init__(self, cluster):
        self.new_url = cluster.new_url

    def connect(self, url):
        """Compiling the query takes longer than it saves."""
        connection = psycopg.connect(url)
        connection.execute("SET jit = off")
        return connection

    def insert(self, connection, rows):
        with connection.cursor().copy("COPY entries FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def settle(self, url):
        """What autovacuum would do in the middle of a round."""
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE th_events, th_histories")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    return SQLite(tmp_path) if request.param == "sqlite" else PostgreSQL(request.getfixturevalue("postgres"))


def closed_batches(parameters, things, rows, columns, first=0):
    """The entries of `things` things that report in turn, once a second each."""
    index = np.arange(first, first + rows)
    with Recorder(history_limit=1 << 32) as recorder:
        consumer = recorder.register("*", parameters)
        recorder.extend(
            Rows([f"thing/{n}" for n in range(things)], T0 + index // things, columns, index % things)
        )
        recorder.close_windows()
        return list(iter(lambda: consumer.get_thing_history(BATCH, clear=True) or None, None))


@pytest.mark.parametrize(
    ("shape", "things", "properties", "window"),
    [("standard", 10, 10, "1s"), ("one value an entry", 10, 1, 0), ("10,000 things", 10_000, 10, "1s")],
)
def test_mirror(race, database, shape, things, properties, window):
    count, chance = 100_000, np.random.default_rng(6)
    parameters = HistoryParameters(
        sampling_window=window, compute=["avg", "min", "max", "n"] if window else []
    )
    columns = {f"p{n}": chance.normal(20, 5, count) for n in range(properties)}
    batches = closed_batches(parameters, things, count, columns)

    def ours():
        with HistoryStore(database.new_url()) as store:
            mirror = Mirror(store, "token", "id", parameters)
            for batch in batches:
                mirror.write(batch)
            last = store.query("SELECT CAST(body AS TEXT) AS body FROM th_events ORDER BY id DESC LIMIT 100")
            return [row["body"] for row in last]

    def in_bulk():
        with database.connect(database.new_url()) as connection:
            connection.execute(database.entries)
            for batch in batches:
                rows = zip(batch.things.tolist(), batch.times_ns.tolist(), batch.values_json(), strict=True)
                database.insert(connection, rows)
                connection.commit()
            return [body for (body,) in connection.execute(database.last_entries)]

    work, peers = f"mirror into {database.name}, {shape}", {database.bulk: in_bulk}
    mine, (theirs,) = race(work, ours, peers, count=count, unit="entries", target=database.mirror_target)
    assert mine == theirs


DIGEST = {
    "name": "d",
    "filter": {"key": "labela", "EQ": "token"},
    "columns": [
        {"name": "thing", "type": "text", "operation": "label", "key": "labelb"},
        {"name": "n", "type": "int", "operation": "countevents"},
        {"name": "began", "type": "datetime", "operation": "firsttimestamp"},
        {"name": "ended", "type": "datetime", "operation": "lasttimestamp"},
        {"name": "state", "type": "text", "operation": "lastvalue", "key": "state"},
        {
            "name": "faults",
            "type": "int",
            "operation": "countevents",
            "eventFilter": {"key": "state", "EQ": "fault"},
        },
        {"name": "mean", "type": "float", "operation": "avgvalue", "key": "temp"},
        {"name": "peak", "type": "float", "operation": "maxvalue", "key": "temp"},
        {"name": "litres", "type": "int", "operation": "sumvalue", "key": "litres"},
    ],
}

BY_HAND = """
CREATE TABLE by_hand AS
SELECT h.public_id, h.thing, count(*) AS n, min(e.time) AS began, max(e.time) AS ended,
    (SELECT body ->> 'state' FROM th_events WHERE hid = h.id ORDER BY time DESC LIMIT 1) AS state,
    count(*) FILTER (WHERE upper(e.body ->> 'state') = 'FAULT') AS faults,
    avg({temp}) AS mean, max({temp}) AS peak, sum({litres}) AS litres
FROM th_histories AS h JOIN th_events AS e ON e.hid = h.id
WHERE h.consumer = 'token'
GROUP BY h.id
"""


def add(store, histories, first, rows, parameters=UPDATES):
    """Mirrors events for `DIGEST`. With windows, those that are given again are revised."""
    chance = np.random.default_rng([first, rows])
    columns = {
        "temp": chance.normal(20, 5, rows).round(2),
        "litres": chance.integers(0, 50, rows),
        "state": chance.choice(["run", "idle", "fault"], rows),
    }
    mirror = Mirror(store, "token", "id", parameters)
    for batch in closed_batches(parameters, histories, rows, columns, first):
        mirror.write(batch)


def digest_anew(store):
    if store.list_digests():
        store.delete_digest("d")
    store.register_digest(DIGEST)
    store.catch_up_digest("d")


def run_once(store):
    """The seconds that a run takes."""
    return best_of(1, lambda: store.digest_histories("d"))[0]


@pytest.mark.parametrize("histories", [10, 1000, 20_000])
def test_digest(race, report, database, histories):
    count, url = 1_000_000, database.new_url()

    def by_hand():
        with database.connect(url) as connection:
            connection.execute("DROP TABLE IF EXISTS by_hand")
            connection.execute(
                BY_HAND.format_map({key: database.number.format(key) for key in ("temp", "litres")})
            )

    def check():
        mine, theirs = (
            store.query(f"SELECT * FROM {name} ORDER BY thing") for name in ("dh_d_vw", "by_hand")
        )
        assert len(mine) == histories
        for row, other in zip(mine, theirs, strict=True):
            assert row.pop("mean") == pytest.approx(float(other.pop("mean")))
            assert row.pop("peak") == float(other.pop("peak"))
            assert list(row.values()) == list(other.values())

    with HistoryStore(url) as store:
        add(store, histories, 0, count)
        ours = partial(digest_anew, store)
        database.settle(url)
        work = f"digest of 1M events in {histories:,} histories, on {database.name}"
        race(work, ours, {"hand-written SQL": by_hand}, count=count, unit="events", target="0.5x", rounds=2)
        check()
        first, _ = best_of(1, ours)
        further = []
        for round in range(3):
            add(store, histories, count + 1000 * round, 1000)
            further.append(run_once(store))
        report("then of 1,000 more", f"**{min(further) / first:.1%}** of the first run", "2%")
        by_hand()
        check()


def test_ten_times_the_events(report, database):
    seconds = {"mirror": [], "digest": []}
    for count in (50_000, 500_000):
        with HistoryStore(url := database.new_url()) as store:
            seconds["mirror"].append(best_of(1, partial(add, store, 100, 0, count))[0])
            database.settle(url)
            seconds["digest"].append(best_of(2, partial(digest_anew, store))[0])
            assert store.query("SELECT sum(n) AS n FROM dh_d_vw") == [{"n": count}]
    for work, (few, many) in seconds.items():
        report(
            f"{work} on {database.name}: ten times the input", f"**{many / few:.1f}** times the time", "12"
        )


def test_revisions(report, database):
    count = 300_000
    with HistoryStore(url := database.new_url()) as store:
        add(store, 1, 0, count, SECONDS)
        database.settle(url)
        fresh, _ = best_of(2, partial(digest_anew, store))
        seconds = []
        for late in (10, 20, 30, 40):
            add(store, 1, count - late, 1, SECONDS)
            seconds.append(run_once(store))
        revised = store.query("SELECT n, litres, faults FROM dh_d_vw")
        digest_anew(store)
        assert revised == store.query("SELECT n, litres, faults FROM dh_d_vw")
    shares = f"the first {seconds[0] / fresh:.0%} of a fresh run, a later one **{min(seconds) / fresh:.1%}**"
    report(f"digest on {database.name}: revisions in a history of 300,000", shares)
