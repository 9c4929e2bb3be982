import math
import subprocess
import sys
import time

import attrs
import pytest

from tests.store import mirrored
from tests.store.helpers import T0, Batch, as_text, column, other_program, rows, values, window
from tests.store.mirrored import BOILER, UPDATES, settle
from thinghistory import HistoryParameters, Recorder
from thinghistory.core.windows.timers import INITIAL, PARTIAL
from thinghistory.recording.consumer import Consumer
from thinghistory.store import HistoryStore, UpdateTable
from thinghistory.store.mirroring.mirror import Mirror

MINUTES = attrs.evolve(UPDATES, sampling_window="1m", compute=["avg", "n"])
clock, recorder = mirrored.clock, mirrored.recorder  # fixtures


def test_each_window_is_one_event_and_a_revision_replaces_it(recorder):
    consumer = recorder.register("*", MINUTES, token="t")
    boiler = recorder.thing("boiler")
    boiler.set("temp", 10.0, at=T0 + 30)
    boiler.set("temp", 50.0, at=T0 + 60)
    settle(recorder)
    before = recorder.store.get_history(BOILER).events
    boiler.set("temp", 20.0, at=T0 + 10)
    settle(recorder)
    after = recorder.store.get_history(BOILER).events
    assert [(event.id, event.time.timestamp()) for event in after] == [
        (before[0].id, T0),
        (before[1].id, T0 + 60),
    ]
    assert after[0].values == {"temp": 10.0, "temp.Avg": 15.0, "temp.N": 2}
    assert consumer.status()["mirror"] == {"sent": 3, "failures": 0, "error": None, "replicas": []}
    with pytest.raises(ValueError, match="history store"):
        consumer.get_thing_history()


def test_a_window_and_its_revision_in_one_batch(recorder):
    store = recorder.store
    with Recorder() as source:
        consumer = source.register("*", HistoryParameters(sampling_window="1m", compute=["n"]))
        for _ in range(30):
            source.thing("boiler").set("temp", 1, at=T0)
            source.close_windows()
        Mirror(store, "t", consumer.id, MINUTES).write(consumer.get_thing_history())
    assert values(store, BOILER) == [{"temp": 1, "temp.N": 30}]


def test_partial_and_initial_entries_are_events_of_their_own(recorder):
    flags = [0, PARTIAL, PARTIAL, INITIAL]
    batch = Batch([window(n, "boiler", 0, {"n": n}, flag) for n, flag in enumerate(flags, 1)])
    for _ in range(2):
        Mirror(recorder.store, "t", "id", MINUTES).write(batch)
    assert [each["n"] for each in values(recorder.store, BOILER)] == [1, 2, 3, 4]


def test_updates_that_are_delivered_again_are_stored_once(recorder, monkeypatch):
    clear, failures = Consumer.clear_history, [OSError("killed before clearing")]

    def fail_once(self, through):
        if failures:
            raise failures.pop()
        clear(self, through)

    monkeypatch.setattr(Consumer, "clear_history", fail_once)
    recorder.register("*", UPDATES, token="t")
    for value in (1, 1, 2):
        recorder.thing("boiler").set("x", value, at=T0)
    recorder.drain()
    assert not failures
    assert values(recorder.store, BOILER) == [{"x": 1}, {"x": 1}, {"x": 2}]


def test_the_view_has_a_row_for_each_key(recorder):
    recorder.register("*", UPDATES, token="t")
    recorder.store.log(["not", "mirrored"], {"x": 1})
    update = {"f": 0.1 + 0.2, "on": True, "s": "12", "none": None, "nan": math.nan, "n\0": "a\0", "list": [1]}
    update |= {"i.64": 2**63 - 1, "u.64": 2**64 - 1, "raw": b"\0", "größe": -2}
    recorder.thing("boi\0ler").update(update, at_ns=T0 * 10**9 + 1500)
    recorder.drain()
    found = recorder.store.query("SELECT * FROM thing_history")
    assert list(found[0]) == [
        "consumer",
        "node",
        "thing",
        "time",
        "key",
        "number",
        "text",
        "end",
        "revised",
        "partial",
    ]
    assert {tuple(map(as_text, row.values()))[:4] for row in found} == {
        ("t", "pi", "boi␀ler", "2024-05-01 10:00:00.000001")
    }
    assert {row["key"]: (row["number"] and float(row["number"]), row["text"]) for row in found} == {
        "f": (0.1 + 0.2, None),
        "on": (1, None),
        "s": (None, "12"),
        "none": (None, None),
        "nan": (None, "NaN"),
        "n␀": (None, "a␀"),
        "list": (None, "[1]"),
        "i.64": (2.0**63, str(2**63 - 1)),
        "u.64": (2.0**64, str(2**64 - 1)),
        "raw": (None, "AA=="),
        "größe": (-2, None),
    }
    (event,) = recorder.store.get_history(["t", "boi\0ler", "pi"]).events
    assert (repr(sorted(event.values.items())), event.time_ns) == (
        repr(sorted(update.items())),
        T0 * 10**9 + 1500,
    )


def test_one_things_hour_is_read_by_index(recorder, url):
    recorder.register("*", UPDATES)
    for thing in range(4):
        recorder.thing(f"t{thing}").extend([T0 + 60 * n for n in range(1500)], {"x": [1.0] * 1500})
    recorder.drain()
    query = (
        "SELECT sum(number) AS n FROM thing_history"
        " WHERE thing = 't1' AND time >= '2024-05-01 11:00:00' AND time < '2024-05-01 12:00:00'"
    )
    assert recorder.store.query(query) == [{"n": 60}]
    with other_program(url) as connection:
        if url.startswith("sqlite"):
            plan = str(connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}").all())
            assert "th_histories_thing (thing=?)" in plan
            assert "th_events_place (hid=? AND time>? AND time<?)" in plan
        else:
            connection.exec_driver_sql("ANALYZE th_events, th_histories")
            plan = connection.exec_driver_sql(f"EXPLAIN {query}").scalars().all()
            assert any("Index Cond" in line and "hid" in line and "time" in line for line in plan), plan


def test_max_count_and_max_age_apply_in_the_store(recorder, clock):
    limited = attrs.evolve(MINUTES, max_count=3, max_age="1h", compute=[])
    recorder.register("*", limited, token="t")
    recorder.thing("boiler").extend([T0 - 60 * n for n in range(1, 6)], {"x": [1, 2, 3, 4, 5]})
    recorder.thing("pump").set("x", 9, at=T0 - 600)
    settle(recorder)
    assert values(recorder.store, BOILER) == [{"x": 3}, {"x": 2}, {"x": 1}]
    assert values(recorder.store, ["t", "pump", "pi"]) == [{"x": 9}]
    clock.advance("58m")
    assert values(recorder.store, BOILER) == [{"x": 2}, {"x": 1}]
    recorder.register("*", attrs.evolve(limited, max_age="1d"), token="t", replace=True)
    recorder.drain()
    clock.advance("1h")
    assert values(recorder.store, BOILER) == [{"x": 2}, {"x": 1}]
    recorder.register("*", attrs.evolve(limited, max_age=0, max_count=1), token="t", replace=True)
    recorder.drain()
    assert values(recorder.store, BOILER) == [{"x": 1}]


def test_an_idle_mirror_expires_its_events(tmp_path):
    store_options = {"expires_after": "200ms"}
    with Recorder(tmp_path) as recorder, HistoryStore(tmp_path / "store.sqlite") as _:
        recorder.register("*", attrs.evolve(UPDATES, history_store_parameters=store_options))
        recorder.thing("boiler").set("x", 1)
        recorder.drain()
        with HistoryStore(tmp_path / "store.sqlite", read_only=True) as reader:
            deadline = time.monotonic() + 20
            while reader.query("SELECT * FROM thing_history"):
                assert time.monotonic() < deadline
                time.sleep(0.05)


@pytest.mark.parametrize("parameters", [UPDATES, MINUTES], ids=["updates", "windows"])
def test_unregistering_seals_and_registering_again_reopens(recorder, parameters):
    consumer = recorder.register("*", parameters, token="t")
    recorder.thing("boiler").set("x", 1, at=T0 - 600)
    recorder.close_windows()
    consumer.unregister()
    assert recorder.store.get_history(BOILER).sealed
    recorder.thing("boiler").set("x", 2, at=T0 - 300)
    consumer = recorder.register("*", parameters, token="t")
    settle(recorder)
    assert not recorder.store.get_history(BOILER).sealed
    assert [each["x"] for each in values(recorder.store, BOILER)] == [1, 2]
    recorder.store.log(["t", "by hand"], {})
    consumer.unregister(delete_store=True)
    assert [history.labels for history in recorder.store.get_histories()] == [("t", "by hand")]


def test_the_update_table_hears_of_each_event(recorder, url):
    store_options = {"update_table_name": "updateTable"}
    consumer = recorder.register(
        "*", attrs.evolve(MINUTES, max_count=2, history_store_parameters=store_options)
    )
    for second in (0, 60, 1, 120):
        recorder.thing("boiler").set("x", second, at=T0 + second)
        settle(recorder)
    heard = []
    with UpdateTable(url, "updateTable") as updates:
        updates.process(heard.extend)
        assert recorder.store.get_event(heard[1].item_key).values["x"] == 60
        consumer.unregister(delete_store=True)
        updates.process(heard.extend)
    keys = list(dict.fromkeys(event.item_key for event in heard))
    assert [f"{event.event_type} {keys.index(event.item_key)}" for event in heard] == [
        *("add 0", "add 1", "update 0", "add 2", "delete 0", "delete 1", "delete 2")
    ]


def test_records_carry_the_store_parameters_to_the_replica(tmp_path, url, clock):
    store_options = {
        "url": str(tmp_path / "own.sqlite"),
        "replicas": [url],
        "expires_after": "1d",
        "priority": 4,
    }
    with Recorder(node="pi", clock=clock) as recorder, HistoryStore(url, now_ns=clock.time_ns) as replica:
        consumer = recorder.register(
            "*", attrs.evolve(MINUTES, history_store_parameters=store_options), token="t"
        )
        replica.register_digest({"name": "d", "columns": [column("n", "int", "sumvalue", "x.N")]})
        for n in (1, 2):
            recorder.thing("boiler").set("x", 1, at=T0)
            settle(recorder)
            replica.digest_histories("d")
            assert rows(replica, "dh_d_vw") == [(n,)]
        (event,) = replica.get_history(BOILER).events
        assert (event.node, event.priority, event.availability) == ("pi", 4, 2)
        assert event.expires.timestamp() == T0 + 86_400
        assert len(replica.query("SELECT * FROM thing_history WHERE thing = 'boiler'")) == 3
        consumer.unregister()
        recorder.drain()
        assert replica.get_history(BOILER).sealed
        assert recorder.store.count_histories() == 0


def test_each_registration_has_its_own_replicas_and_may_change_them(recorder, tmp_path):
    def register(token, replica):
        store_options = {"replicas": [str(tmp_path / replica)]}
        parameters = attrs.evolve(UPDATES, history_store_parameters=store_options)
        consumer = recorder.register("*", parameters, token=token, replace=True)
        recorder.drain()
        return consumer

    def tokens_in(replica):
        with HistoryStore(tmp_path / replica) as store:
            return [history.labels[0] for history in store.get_histories()]

    recorder.thing("boiler").set("x", 1)
    register("private", "ours")
    public = register("public", "theirs")
    assert (tokens_in("ours"), tokens_in("theirs")) == (["private"], ["public"])
    (status,) = register("private", "moved").status()["mirror"]["replicas"]
    assert (status["url"], tokens_in("moved")) == (str(tmp_path / "moved"), ["private"])
    public.unregister(delete_store=True)
    recorder.drain()
    assert (tokens_in("moved"), tokens_in("theirs")) == (["private"], [])


def test_entries_wait_for_a_store_that_is_down(tmp_path):
    disk = tmp_path / "unmounted"
    options = {"node": "pi", "store_url": str(disk / "store.sqlite")}
    with Recorder(tmp_path / "data", **options) as recorder:
        consumer = recorder.register("*", attrs.evolve(UPDATES, max_count=5), token="t")
        recorder.thing("boiler").extend([T0 + n for n in range(8)], {"x": list(range(8))})
        with pytest.raises(TimeoutError, match=r"'t' has not taken every closed entry.*unable to open"):
            recorder.drain(0.2)
        for delete_store in (False, True):
            with pytest.raises(OSError, match="unable to open"):
                consumer.unregister(delete_store)
        assert consumer.status()["uncleared"] == 8
    disk.mkdir()
    with Recorder(tmp_path / "data", **options) as recorder:
        recorder.drain()
        assert [each["x"] for each in values(recorder.store, BOILER)] == [3, 4, 5, 6, 7]


def test_a_token_does_not_expire_while_its_store_is_down(tmp_path, clock):
    with Recorder(store_url=str(tmp_path / "unmounted/store.sqlite"), clock=clock) as recorder:
        consumer = recorder.register("*", attrs.evolve(UPDATES, token_expiration="1m"))
        recorder.thing("boiler").set("x", 1)
        clock.advance("1h")
        assert consumer.status()["uncleared"] == 1


def test_closing_hands_over_what_is_closed(tmp_path):
    with Recorder(tmp_path, node="pi") as recorder:
        recorder.register("*", attrs.evolve(UPDATES, persistent=False), token="t")
        recorder.thing("boiler").set("x", 1)
    with Recorder(tmp_path, read_only=True) as reader:
        assert values(reader.store, BOILER) == [{"x": 1}]


def test_replacing_the_mirror_by_polling_keeps_the_store(recorder):
    recorder.register("*", UPDATES, token="t")
    recorder.thing("boiler").set("x", 1)
    recorder.drain()
    consumer = recorder.register("*", HistoryParameters(), token="t", replace=True)
    recorder.thing("boiler").set("x", 2)
    assert [entry.values for entry in consumer.get_thing_history()] == [{"x": 2}]
    assert values(recorder.store, BOILER) == [{"x": 1}]


def test_a_mirror_that_could_never_work_is_refused(tmp_path):
    def register(**store_options):
        recorder.register("*", attrs.evolve(UPDATES, history_store_parameters=store_options))

    with Recorder() as recorder:
        for store_options, message in [
            ({"url": "mysql://127.0.0.1/plant"}, "not supported"),
            ({"update_table_name": "th_events"}, "its own tables"),
            ({"replicas": [str(tmp_path / "b")] * 2}, "named twice"),
        ]:
            with pytest.raises(ValueError, match=message):
                register(**store_options)
        assert recorder.consumers() == []


def test_a_recorder_without_a_mirror_loads_no_sql_library():
    code = "import sys, thinghistory as t; r = t.Recorder(); r.register('*'); r.drain(); r.close()"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'sqlalchemy' not in sys.modules"], check=True)


def test_a_mirror_in_a_folder_whose_name_is_no_text_is_refused_at_once(tmp_path):
    with Recorder(tmp_path / "\udcff") as recorder, pytest.raises(ValueError, match="must be valid UTF-8"):
        recorder.register("*", HistoryParameters(maintain_history_store=True))


def test_the_view_shows_a_windows_end_and_flags_and_held_values(recorder):
    parameters = attrs.evolve(MINUTES, properties=["kw.Integral", "mode.Duration.*"], window_offset="1ms")
    recorder.register("*", parameters, token="t")
    recorder.thing("boiler").update({"kw": 60.0, "mode": "on"}, at=T0 - 59.999 - 120)
    recorder.thing("boiler").update({"kw": 0.0, "mode": None}, at=T0 - 59.999)
    recorder.close_windows()
    recorder.thing("boiler").set("kw", 120.0, at=T0 - 89.999)
    settle(recorder)
    found = recorder.store.query(
        'SELECT "end", key, number, revised, partial FROM thing_history ORDER BY time, key'
    )
    assert [
        (as_text(end)[14:], key, number, bool(revised), bool(partial))
        for end, key, number, revised, partial in map(dict.values, found)
    ][:4] == [
        ("58:00.001000", "kw.Integral", 1, False, False),
        ("58:00.001000", "mode.Duration.on", 60, False, False),
        ("59:00.001000", "kw.Integral", 1.5, True, False),
        ("59:00.001000", "mode.Duration.on", 60, True, False),
    ]


def test_a_partial_window_shows_in_the_view(recorder):
    recorder.register("*", MINUTES, token="t")
    recorder.thing("boiler").set("temp", 1.0, at=T0)
    settle(recorder)
    recorder.register("*", attrs.evolve(MINUTES, sampling_window="1h"), token="t", replace=True)
    recorder.thing("boiler").set("temp", 2.0, at=T0 + 600)
    settle(recorder)
    found = recorder.store.query("SELECT partial FROM thing_history WHERE key = 'temp' ORDER BY number")
    assert [bool(row["partial"]) for row in found] == [False, True]


def test_an_earlier_releases_view_gets_the_new_columns(url):
    with HistoryStore(url) as store, store.database.write() as connection:
        connection.exec_driver_sql("DROP VIEW thing_history")
        connection.exec_driver_sql(
            "CREATE VIEW thing_history AS SELECT consumer, node, thing FROM th_histories"
        )
    with HistoryStore(url) as store:
        assert store.query('SELECT "end", revised, partial FROM thing_history') == []
