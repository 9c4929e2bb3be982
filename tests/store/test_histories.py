import math
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.store.helpers import T0, execute, values
from thinghistory.core.errors import InvalidValueError, StorageError, ThingHistoryError
from thinghistory.store import HistoryStore, reading
from thinghistory.store.databases.urls import open_database, parse_url


def test_a_history_keeps_its_first_subject_and_the_base_fields(store, clock):
    first = store.log(["batch", "B-1"], {"n": 1}, subject={"recipe": "IPA"}, priority=3, availability=2)
    clock.seconds += 5
    assert store.log(["batch", "B-1"], {"n": 2}, subject={"recipe": "stout"}, expires_after="1h") == first
    history = store.get_history(["batch", "B-1"])
    assert (history.id, history.labels, history.subject) == (first, ("batch", "B-1"), {"recipe": "IPA"})
    assert (history.created.timestamp(), history.last_updated.timestamp()) == (T0, T0 + 5)
    one, two = history.events
    assert (one.time, one.node) == (datetime(2024, 5, 1, 10, tzinfo=UTC), "gateway")
    assert (one.priority, one.availability, one.expires) == (3, 2, None)
    assert two.expires.timestamp() == T0 + 3605
    assert store.get_event(two.id) == two != one
    assert store.get_history(["batch"]) is None


def test_events_come_in_time_order_and_ties_as_logged(store):
    nanosecond = np.datetime64(T0 * 10**9 + 1, "ns")
    for n, at in enumerate([T0 + 1, nanosecond, T0, T0 + 0.5, T0, T0, -5.25]):
        store.log(["a"], {"n": n}, at=at)
    assert [each["n"] for each in values(store, ["a"])] == [6, 2, 4, 5, 1, 3, 0]


def test_labels_differ_by_type_and_case(store):
    labels = [[1], ["1"], [True], [1.5], ["a"], ["A"], ["a", "b"], ["a\0"], [2**64 - 1]]
    assert len({store.log(each, {}) for each in labels}) == len(labels)
    assert [list(each.labels) for each in store.get_histories()] == labels
    assert store.log([1.0], {}) == store.log([np.int64(1)], {}) == store.get_history([1]).id


def test_a_sealed_history_takes_no_event(store):
    store.log(["a"], {"n": 1}, seal=True)
    store.log(["b"], {"n": 1})
    store.seal(["b"])
    store.seal(["b"])
    for label in "ab":
        with pytest.raises(ValueError, match="sealed"):
            store.log([label], {"n": 2})
        assert store.get_history([label]).sealed
        assert values(store, [label]) == [{"n": 1}]
    with pytest.raises(ValueError, match="no history"):
        store.seal(["c"])


@pytest.mark.parametrize(
    "event",
    [
        {"nan": math.nan, "up": math.inf, "down": [-math.inf]},
        {"nul\0": "a\0b", "lone": "\ud800"},
        {"a": 2**63 - 1, "b": -(2**63), "c": 2**64 - 1},
        {"a": 1e300, "b": -0.0, "c": 5e-324},
        {"a": 1.0, "b": 1e-07, "c": 0.1 + 0.2, "d": True, "e": None},
        {"a": b"\0\xff", "b": {"c": ["Grüße 😀", "\\u0000", '"']}},
    ],
)
def test_values_come_back_exactly(store, event):
    store.log(["a"], event, subject=event)
    history = store.get_history(["a"])
    assert repr(history.events[0].values) == repr(history.subject) == repr(event)
    assert store.count_histories({"EVENTEXISTSWHERE": {"key": next(iter(event))}}) == 1


def test_bad_arguments_are_refused_and_leave_nothing(store):
    endless = {}
    endless["again"] = endless
    for labels, event, options, message in [
        ("batch", {}, {}, "must be a list"),
        ([], {}, {}, "one to five"),
        (list("abcdef"), {}, {}, "one to five"),
        (["a", None], {}, {}, "labelb must be text"),
        ([math.nan], {}, {}, "finite"),
        (["x" * 1025], {}, {}, "1,024 bytes"),
        (["a"], [1], {}, "event must be a dict"),
        (["a"], {"x": [{"y": datetime.now()}]}, {}, r"event.x\[0\].y is of type datetime"),
        (["a"], {1: 2}, {}, "not text"),
        (["a"], {"x": 2**64}, {}, "64 bits"),
        (["a"], endless, {}, "nested"),
        (["a"], {}, {"at": datetime(2024, 1, 1)}, "time zone"),
        (["a"], {}, {"availability": 0}, "availability must be at least 1"),
        (["a"], {}, {"expires_after": "soon"}, "expires_after"),
        (["a"], {}, {"seal": "no"}, "seal must be true or false"),
    ]:
        with pytest.raises(ThingHistoryError, match=message):
            store.log(labels, event, **options)
    assert store.count_histories() == 0


def test_deleting_needs_a_filter(store):
    store.log(["a"], {"old": 1}, seal=True)
    store.log(["b"], {})
    for nothing in (None, {}):
        with pytest.raises(ValueError, match="needs a filter"):
            store.delete_histories(nothing)
    assert store.delete_histories({"key": "labela", "EQ": "a"}) == 1
    store.log(["a"], {"new": 1})
    assert values(store, ["a"]) == [{"new": 1}]
    assert store.count_histories() == 2


def test_reads_are_paged(store, monkeypatch):
    monkeypatch.setattr(reading, "HISTORIES_A_PAGE", 2)
    monkeypatch.setattr(reading, "EVENTS_A_PAGE", 3)
    for n in range(8):
        store.log(["long"], {"n": n}, at=T0 + n // 4)
    for n in range(4):
        store.log(["short", n], {})
    long, *short = store.get_histories()
    assert [len(each.events) for each in short] == [1] * 4
    assert not isinstance(long.events, list)
    every = list(long.events)
    assert [event.values["n"] for event in every] == list(range(8))
    for part in (0, -1, slice(2, 7, 2), slice(None, None, -3), slice(5, 2)):
        assert long.events[part] == every[part]


def test_an_expired_event_is_deleted(store, clock):
    store.log(["a"], {"n": 1}, expires_after=60)
    store.log(["a"], {"n": 2}, expires_after="2m")
    store.log(["a"], {"n": 3})
    assert (store.next_expiry(), store.expire()) == (60, 0)
    clock.seconds += 60
    assert store.expire() == 1
    clock.seconds += 60
    assert values(store, ["a"]) == [{"n": 3}]
    assert store.next_expiry() is None


def test_threads_and_programs_log_to_one_history(url):
    def write(n):
        with HistoryStore(url) as own:
            for i in range(10):
                own.log(["shared"], {"writer": n, "i": i}, at=T0)

    threads = [threading.Thread(target=write, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with HistoryStore(url) as store:
        found = values(store, ["shared"])
    for n in range(4):
        assert [each["i"] for each in found if each["writer"] == n] == list(range(10))


def test_a_newer_store_is_refused_untouched(url):
    HistoryStore(url).close()
    execute(url, "UPDATE th_store SET version = 99")
    with pytest.raises(StorageError, match=r"version 99.*upgrade"):
        HistoryStore(url)
    execute(url, "UPDATE th_store SET version = 1 WHERE version = 99")
    HistoryStore(url).close()


def test_queries_and_read_only_stores_change_nothing(store, url):
    store.log(["a"], {})
    with pytest.raises(StorageError, match=r"read.?only"):
        store.query("DELETE FROM th_events")
    with pytest.raises(InvalidValueError, match="'thing'"):
        store.query("SELECT * FROM thing_history WHERE thing = :thing")
    with HistoryStore(url, read_only=True) as reader:
        with pytest.raises(StorageError, match="read-only"):
            reader.log(["a"], {})
        assert values(reader, ["a"]) == [{}]


def test_a_store_in_memory_works_from_any_thread():
    with HistoryStore() as store:
        thread = threading.Thread(target=store.log, args=(["a"], {"n": 1}))
        thread.start()
        thread.join()
        with pytest.raises(StorageError, match="readonly"):
            store.query("DELETE FROM th_events")
        store.log(["a"], {"n": 2})
        assert values(store, ["a"]) == [{"n": 1}, {"n": 2}]
    with pytest.raises(StorageError, match="closed"):
        store.count_histories()


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my notes\n" * 100)
    with pytest.raises(StorageError, match=r"notes\.txt: file is not a database"):
        HistoryStore(path)
    assert path.read_text() == "my notes\n" * 100
    with pytest.raises(StorageError, match="is a directory"):
        HistoryStore(tmp_path)


def test_errors_hold_no_password(postgres):
    for wrong in [
        f"postgresql://nobody:hunter2@127.0.0.1:{postgres.port}/postgres",
        f"postgresql://nobody@127.0.0.1:{postgres.port}/postgres?password=hunter2",
        f"postgresql://nobody:x@hunter2@127.0.0.1:{postgres.port}/postgres",
        "postgresql://nobody:hunter2@127.0.0.1:port/postgres",
        "mysql://nobody:hunter2@127.0.0.1/plant",
        "host=127.0.0.1 password=hunter2",
    ]:
        with pytest.raises(ThingHistoryError) as caught:
            HistoryStore(wrong)
        assert "hunter2" not in str(caught.value)


def test_switching_sqlite_to_wal_waits_for_another_writer(tmp_path):
    path = tmp_path / "new.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as other:
        other.execute("CREATE TABLE theirs (x)")
        other.execute("BEGIN IMMEDIATE")
        (commit := threading.Timer(0.3, other.execute, ["COMMIT"])).start()
        with closing(open_database(parse_url(path))) as database:
            try:
                database.adopt()
            finally:
                commit.join()
    with closing(sqlite3.connect(path)) as later:
        assert later.execute("PRAGMA journal_mode").fetchone() == ("wal",)
