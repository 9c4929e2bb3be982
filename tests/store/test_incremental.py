"""Incremental runs give what one fresh run gives, and what the manual says."""

import itertools
import threading

import msgpack
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from tests.store.helpers import T0, Batch, column, execute, rows, window
from thinghistory.core.parameters import HistoryParameters
from thinghistory.store import HistoryStore, writing
from thinghistory.store.digests import plan
from thinghistory.store.digests import run as digest_run
from thinghistory.store.mirroring.mirror import Mirror

GO = {"key": "step", "EQ": "go"}
COLUMNS = [
    column("thing", "text", "label", "labelb"),
    column("sealed", "boolean", "issealed"),
    column("n", "int", "countevents"),
    column("goes", "int", "countevents", eventFilter=GO),
    column("first_x", "int", "firstvalue", "x"),
    column("last_x", "int", "lastvalue", "x"),
    column("last_go", "datetime", "lasttimestamp", eventFilter=GO),
    *(column(f"x_{name}", "float", f"{name}value", "x") for name in ("min", "max", "sum", "avg")),
    column("xs", "table", "all", columns=[column("x", "int", "value", "x")]),
    column("steps", "table", "distinct", columns=[column("step", "text", "value", "step")]),
]
MAIN_COLUMNS = COLUMNS[:-2]
DIGESTS = {
    "plain": {},
    "started": {"eventFilter": GO, "filter": {"key": "labelb", "NEQ": "c"}},
    "wavering": {
        "eventFilter": GO,
        "filter": {"OR": [{"key": "lastupdated", "EQ": (T0 + n) * 1000} for n in range(0, 30, 2)]},
    },
}

things = st.sampled_from("aaabc")
bodies = st.fixed_dictionaries({}, optional={"x": st.integers(0, 9), "step": st.sampled_from(["go", "wait"])})
seconds = st.integers(0, 3)
logs = st.tuples(st.just("log"), things, seconds, bodies, st.booleans())
revisions = st.tuples(st.just("window"), things, seconds, bodies)
runs = st.tuples(st.just("run"), st.sampled_from([1, 2, 1000, 1000]))
others = st.tuples(st.sampled_from(["seal", "delete", "tick"]), things)


class Plant:
    """A store, and beside it a model: for each thing, its events by their place in its history."""

    def __init__(self, store, clock):
        self.store, self.clock = store, clock
        self.mirror = Mirror(store, "t", 1, HistoryParameters())
        self.events, self.sealed, self.mortal, self.digested = {}, set(), set(), set()
        self.serial = itertools.count(1)
        clock.seconds = T0
        store.delete_histories({"key": "id"})

    def log(self, thing, second, body, mortal):
        if thing not in self.sealed:
            self.store.log(["t", thing, "gateway"], body, at=T0 + second, expires_after=1 if mortal else None)
            place = second, next(self.serial)
            self.events.setdefault(thing, {})[place] = body
            self.mortal |= {(thing, place)} if mortal else set()

    def window(self, thing, second, body):
        self.mirror.write(Batch([window(next(self.serial), thing, second, body)]))
        self.events.setdefault(thing, {})[second, 0] = body
        self.sealed.discard(thing)

    def seal(self, thing):
        if thing in self.events:
            self.store.seal(["t", thing, "gateway"])
            self.sealed.add(thing)

    def delete(self, thing):
        self.store.delete_histories({"key": "labelb", "EQ": thing})
        self.events.pop(thing, None)
        self.sealed.discard(thing)

    def tick(self, _):
        self.clock.seconds += 1
        self.store.expire()
        for thing, place in self.mortal - self.digested:
            self.events.get(thing, {}).pop(place, None)
        self.mortal.clear()

    def run(self, batchsize):
        for digest in self.store.list_digests():
            self.store.digest_histories(digest["name"], batchsize)
        self.digested |= self.mortal

    def expected(self, started=False):
        main, xs, steps = [], [], []
        for thing, events in self.events.items():
            held = sorted(events.items())
            if started:
                held = list(itertools.dropwhile(lambda event: event[1].get("step") != "go", held))
                if not held or thing == "c":
                    continue
            x = [body["x"] for _, body in held if "x" in body]
            goes = [f"2024-05-01 10:00:0{place[0]}" for place, body in held if body.get("step") == "go"]
            ends = (x[0], x[-1]) if x else (None, None)
            numbers = map(float, (min(x), max(x), sum(x), sum(x) / len(x))) if x else [None] * 4
            counts = int(thing in self.sealed), len(held), len(goes)
            main.append((thing, *counts, *ends, max(goes, default=None), *numbers))
            xs += [(body.get("x"),) for _, body in held]
            steps += {(body["step"],) for _, body in held if "step" in body}
        return [sorted(each, key=repr) for each in (main, xs, steps)]


def result(store, name):
    store.catch_up_digest(name)
    return [rows(store, f"dh_{name}{child}_vw") for child in ("", "_xs", "_steps")]


def test_any_interleaving_equals_one_fresh_run(store, clock):
    for name, parts in DIGESTS.items():
        store.register_digest({"name": name, "columns": COLUMNS, **parts})
    go, run = {"step": "go", "x": 1}, ("run", 1000)

    @settings(max_examples=20)
    @given(st.lists(logs | revisions | revisions | runs | others, min_size=8, max_size=24))
    @example([("window", "a", 0, go), ("window", "a", 2, go), run, ("window", "a", 0, {"x": 5})])
    @example([("window", "a", 0, go), run, ("window", "a", 0, {}), run, ("log", "a", 1, go, False)])
    @example(
        [("window", "a", 0, go), run, ("tick", ""), ("seal", "a"), run, ("tick", ""), ("window", "a", 1, {})]
    )
    def check(steps):
        plant = Plant(store, clock)
        for name, *arguments in steps:
            getattr(plant, name)(*(arguments[:-1] + [False] if name == "log" else arguments))  # noqa: RUF005
        assert result(store, "plain") == plant.expected()
        assert result(store, "started") == plant.expected(started=True)
        store.register_digest({"name": "fresh", "columns": COLUMNS, **DIGESTS["wavering"]})
        fresh = result(store, "fresh")
        store.delete_digest("fresh")
        assert result(store, "wavering") == fresh

    check()


def test_expired_events_stay_counted_through_any_interleaving(store, clock):
    store.register_digest({"name": "plain", "columns": COLUMNS})
    ticks = st.just(("tick", ""))

    @settings(max_examples=20)
    @given(st.lists(logs | revisions | st.just(("run", 1000)) | ticks | others, min_size=12, max_size=30))
    @example(
        [
            *[("log", "a", 0, {"x": 9, "step": "go"}, True), ("window", "a", 1, {"x": 1, "step": "go"})],
            *[("run", 1000), ("tick", ""), ("window", "a", 1, {"x": 2})],
        ]
    )
    def check(steps):
        plant = Plant(store, clock)
        for name, *arguments in steps:
            getattr(plant, name)(*arguments)
        assert result(store, "plain") == plant.expected()

    check()


@pytest.mark.parametrize("name", ["plain", "started"])
def test_revisions_after_a_history_has_settled(store, clock, monkeypatch, name):
    monkeypatch.setattr(digest_run, "UNSETTLED", 1)
    store.register_digest({"name": name, "columns": MAIN_COLUMNS, **DIGESTS[name]})
    go, run, tick = {"step": "go", "x": 1}, ("run", 1000), ("tick", "")
    late = st.tuples(st.just("window"), st.just("a"), st.integers(0, 7), bodies)
    # Once its start has expired, a digest cannot follow a revision that moves it.
    mortal = st.tuples(st.just("log"), st.just("a"), st.integers(0, 7), bodies, st.just(name == "plain"))

    @settings(max_examples=10)
    @given(st.lists(late | mortal | st.sampled_from([run, run, tick]), min_size=8, max_size=16))
    @example([("window", "a", 1, {"x": 7}), run, ("window", "a", 7, {"x": 9})])
    @example([("window", "a", 0, {"x": 7}), ("window", "a", 7, {"x": 9})])
    @example([("log", "a", 6, {"x": 8}, True), run, tick, ("window", "a", 7, {"x": 9})])
    @example(
        [("log", "a", 2, {"x": 8}, True), run, ("window", "a", 7, {}), run, tick, ("window", "a", 7, go)]
    )
    def check(steps):
        plant = Plant(store, clock)
        settling = [
            *(("window", "a", second, go) for second in range(8)),
            run,
            ("window", "a", 6, {"x": 3}),
            run,
        ]
        for step, *arguments in settling + steps:
            getattr(plant, step)(*arguments)
        store.catch_up_digest(name)
        assert rows(store, f"dh_{name}_vw") == plant.expected(started=name == "started")[0]

    check()


def test_a_revision_reads_only_the_end_of_a_settled_history(store, url):
    store.register_digest({"name": "d", "columns": [column("total", "int", "sumvalue", "x")]})
    mirror = Mirror(store, "t", 1, HistoryParameters())

    def total_after(seconds, x):
        mirror.write(Batch([window(1, "a", second, {"x": x}) for second in seconds]))
        store.digest_histories("d")
        return rows(store, "dh_d_vw")[0][0]

    assert (total_after(range(1000), 1), total_after([990], 2)) == (1000, 1001)
    # Only a run that reads the first event sees this.
    execute(url, f"""UPDATE th_events SET body = '{{"x":5001}}' WHERE time_ns = {T0 * 10**9}""")
    assert (total_after([1000], 1), total_after([900], 2)) == (1002, 1003)
    assert total_after([100], 2) == 6004


def test_a_stored_summary_goes_on(store):
    began = column("began", "datetime", "firsttimestamp")
    store.register_digest({"name": "d", "columns": [*MAIN_COLUMNS, began]})
    mirror = Mirror(store, "t", 1, HistoryParameters())
    mirror.write(Batch([window(1, "a", 1, {"x": 4, "step": "go"}), window(2, "a", 2, {"x": 2})]))
    store.digest_histories("d")
    first, second = (f"{(T0 + n) * 10**9} 0 1000000000 " for n in (1, 2))
    stored = msgpack.packb([None, 2, 1, first + "4", second + "2", first, 2, 4, 6, 2, first])
    with store.database.write() as connection:
        connection.execute(text('UPDATE dh_d SET "$total" = :stored'), {"stored": stored})
    mirror.write(Batch([window(3, "a", 3, {"x": 3})]))
    store.digest_histories("d")
    time = "2024-05-01 10:00:01"
    assert rows(store, "dh_d_vw") == [("a", 0, 3, 1, 4, 3, time, 2, 4, 9, 3, time)]


def test_a_sum_that_overflows_on_a_later_page_counts_no_history_twice(store, monkeypatch):
    monkeypatch.setattr(plan, "PAGE", 2)
    store.register_digest({"name": "d", "columns": [column("total", "float", "sumvalue", "x")]})
    for label, x in enumerate([1, 2, 3, 4, 2**62, 6]):
        store.log([label], {"x": x})
        store.log([label], {"x": x})
    assert store.digest_histories("d")["totalNewRowsCount"] == 6
    assert sorted(rows(store, "dh_d_vw")) == [(2,), (4,), (6,), (8,), (12,), (2.0**63,)]


def test_the_start_of_a_digest_may_expire(store, clock):
    store.register_digest({"name": "started", "columns": COLUMNS, **DIGESTS["started"]})
    plant = Plant(store, clock)
    plant.log("a", 0, {"x": 7}, mortal=True)
    plant.log("a", 1, {"x": 1, "step": "go"}, mortal=True)
    plant.window("a", 2, {"x": 2})
    plant.run(1000)
    plant.tick("")
    plant.window("a", 2, {"x": 3})
    assert result(store, "started") == plant.expected(started=True)
    assert rows(store, "dh_started_xs_vw") == [(1,), (3,)]


def test_a_revision_that_expires_undigested_takes_its_earlier_value_along(store, clock):
    store.register_digest({"name": "plain", "columns": COLUMNS})
    store_options = {"maintain_history_store": True, "history_store_parameters": {"expires_after": 5}}
    mirror = Mirror(store, "t", 1, HistoryParameters(**store_options))
    mirror.write(Batch([window(1, "a", 0, {"x": 1}), window(2, "a", 1, {"x": 2})]))
    store.digest_histories("plain")
    mirror.write(Batch([window(3, "a", 0, {"x": 7})]))
    clock.seconds += 5
    main, xs, _ = result(store, "plain")
    assert (main[0][2], xs) == (1, [(2,)])


@pytest.mark.parametrize("reader", ["digest", "replica"])
def test_an_event_that_commits_after_a_later_one_is_not_passed_over(
    postgres_url, tmp_path, monkeypatch, reader
):
    written, release, append = threading.Event(), threading.Event(), writing.append

    def slow_append(*arguments):
        ids = append(*arguments)
        if threading.current_thread().name == "slow":
            written.set()
            release.wait(20)
        return ids

    monkeypatch.setattr(writing, "append", slow_append)
    replica = tmp_path / "replica"
    with HistoryStore(postgres_url, replicas=[replica]) as store:
        store.register_digest({"name": "d", "columns": [column("n", "int", "countevents")]})
        slow = threading.Thread(target=lambda: store.log(["slow"], {}, availability=2), name="slow")
        slow.start()
        assert written.wait(20)
        store.log(["quick"], {}, availability=2)
        threading.Timer(0.3, release.set).start()
        store.digest_histories("d") if reader == "digest" else store.drain()
        slow.join()
        store.digest_histories("d")
        assert rows(store, "dh_d_vw") == [(1,), (1,)]
    with HistoryStore(replica) as copy:
        assert copy.count_histories() == 2
