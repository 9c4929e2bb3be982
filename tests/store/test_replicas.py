import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.store.helpers import T0, column, rows, values
from thinghistory.store import HistoryStore, replication


def test_a_record_is_kept_in_as_many_stores_as_its_availability(new_url):
    urls = [new_url() for _ in range(3)]
    with HistoryStore(urls[0], replicas=urls[1:], node="gateway") as store:
        for n in (1, 2, 3, 9):
            store.log(["a", 1], {"n": n, "raw": b"\0"}, subject={"s": 1}, at=T0, availability=n, priority=-n)
        store.log(["local"], {}, seal=True)
        store.seal(["a", 1])
        store.drain()
        assert [each["caught_up"] for each in store.status()["replicas"]] == [True, True]
        original = store.get_history(["a", 1])
    for skipped, url in enumerate(urls[1:], 1):
        with HistoryStore(url) as replica:
            (copy,) = replica.get_histories()
        assert (copy.id, copy.subject, copy.sealed) == (original.id, {"s": 1}, True)
        assert copy.events == original.events[skipped:]


def test_a_replica_that_is_down_holds_nobody_up_and_catches_up_by_priority(tmp_path, url, monkeypatch):
    monkeypatch.setattr(replication, "PAGE", 2)
    down, up = tmp_path / "unmounted/replica.sqlite", url
    with HistoryStore(tmp_path / "main.sqlite", replicas=[down, up]) as store:
        for n, priority in enumerate([5, 0, 5, -1, 0]):
            store.log(["a"], {"n": n}, priority=priority, availability=3)
        with pytest.raises(TimeoutError, match=r"replica.sqlite did not catch up in time.*unable to open"):
            store.drain(0.1)
    with HistoryStore(up) as replica:
        assert len(values(replica, ["a"])) == 5
    down.parent.mkdir()
    with HistoryStore(tmp_path / "main.sqlite", replicas=[down, up]) as store:
        store.drain()
    with HistoryStore(down) as replica:
        assert [each["n"] for each in values(replica, ["a"])] == [0, 1, 2, 3, 4]
        arrived = replica.query("SELECT priority FROM th_events ORDER BY id")
        assert [each["priority"] for each in arrived] == [-1, 0, 0, 5, 5]


def test_deletions_and_expiry_reach_the_replica(url, clock):
    with HistoryStore(replicas=[url], now_ns=clock) as store, HistoryStore(url, now_ns=clock) as replica:
        store.log(["a"], {"n": 1}, availability=2)
        store.log(["b"], {"n": 1}, availability=2, expires_after=5)
        store.drain()
        store.delete_histories({"key": "labela", "EQ": "a"})
        store.log(["a"], {"n": 2}, availability=2)
        store.drain()
        assert (values(replica, ["a"]), values(replica, ["b"])) == ([{"n": 2}], [{"n": 1}])
        clock.seconds += 5
        assert values(replica, ["b"]) == []


def test_what_is_sent_twice_counts_once(url, monkeypatch):
    save, failed = replication._save, []

    def fail_once_at_home(database, connection, peer, position):
        if peer.startswith("to ") and not failed:
            failed.append(peer)
            raise OSError("killed between the two commits")
        save(database, connection, peer, position)

    monkeypatch.setattr(replication, "_save", fail_once_at_home)
    with HistoryStore(url) as replica, HistoryStore(replicas=[url]) as store:
        replica.register_digest({"name": "d", "columns": [column("n", "int", "countevents")]})
        store.log(["a"], {}, availability=2)
        store.drain()
        replica.digest_histories("d")
        assert failed
        assert rows(replica, "dh_d_vw") == [(1,)]


@pytest.mark.parametrize("restored", ["main", "replica"])
def test_either_side_may_be_restored_from_a_backup(tmp_path, restored):
    def log(*numbers):
        with HistoryStore(tmp_path / "main", replicas=[tmp_path / "replica"]) as store:
            for n in numbers:
                store.log(["a"], {"n": n}, at=T0 + n, availability=2)

    log(1)
    shutil.copy(tmp_path / restored, tmp_path / "backup")
    log(2, 3)
    shutil.copy(tmp_path / "backup", tmp_path / restored)
    log(4)
    with HistoryStore(tmp_path / "replica") as replica:
        assert [each["n"] for each in values(replica, ["a"])] == [1, 2, 3, 4]


def test_wrong_replicas_are_refused(tmp_path):
    path = tmp_path / "main"
    for replicas, message in [([path], "named twice"), ([None], "not memory"), (str(path), "must be a list")]:
        with pytest.raises((ValueError, TypeError), match=message):
            HistoryStore(path, replicas=replicas)


def test_a_replica_may_be_restored_while_its_source_runs(tmp_path):
    def copy(source, target):
        with (
            closing(sqlite3.connect(tmp_path / source)) as old,
            closing(sqlite3.connect(tmp_path / target)) as new,
        ):
            old.backup(new)

    with HistoryStore(replicas=[tmp_path / "replica"]) as store:
        for n, step in enumerate([("replica", "backup"), ("backup", "replica")]):
            store.log(["a"], {"n": n}, availability=2)
            store.drain()
            copy(*step)
        store.drain()
        with HistoryStore(tmp_path / "replica") as replica:
            assert values(replica, ["a"]) == [{"n": 0}, {"n": 1}]
