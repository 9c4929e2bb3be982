"""Polling, clearing, limits, tokens, and many threads at once."""

import asyncio
import itertools
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.recorder.helpers import minutes, polled, put
from thinghistory import ClosedError, HistoryParameters, Recorder
from thinghistory.core.history.current import Current
from thinghistory.recording.engines.background import BackgroundJob


def sequences(batch):
    return [entry.sequence for entry in batch]


def count_up(recorder, count):
    put(recorder, *((number, number) for number in range(count)))


def test_entries_come_again_until_they_are_cleared(recorder):
    consumer = recorder.register("a")
    count_up(recorder, 6)
    batch = consumer.get_thing_history(2)
    assert (sequences(batch), batch.pending) == ([1, 2], 4)
    assert sequences(consumer.get_thing_history(2)) == [3, 4]
    consumer.clear_history(through=1)
    consumer.restart_history()
    assert sequences(consumer.get_thing_history(1)) == [2]
    consumer.clear_history(through=99)
    consumer.restart_history()
    assert sequences(consumer.get_thing_history()) == [5, 6]


def test_reading_after_a_sequence_moves_nothing_and_lets_nothing_unread_be_cleared(recorder):
    consumer = recorder.register("a")
    count_up(recorder, 4)
    assert sequences(consumer.get_thing_history(after=2)) == [3, 4]
    consumer.clear_history(through=4)
    assert sequences(consumer.get_thing_history()) == [1, 2, 3, 4]


def test_max_count_drops_the_oldest_and_counts_them(recorder):
    consumer = recorder.register("a", HistoryParameters(max_count=3))
    count_up(recorder, 10)
    batch = consumer.get_thing_history(2)
    assert (sequences(batch), batch.lost, batch.pending) == ([8, 9], 7, 1)
    assert consumer.get_thing_history().lost == 0
    assert consumer.status()["lost"] == 7


def test_max_bytes_drops_the_oldest(recorder):
    consumer = recorder.register("a", HistoryParameters(max_bytes=3500))
    put(recorder, *((number, "x" * 1000) for number in range(10)))
    batch = consumer.get_thing_history()
    assert (sequences(batch), batch.lost) == ([8, 9, 10], 7)


def test_max_age_drops_old_entries_wherever_they_stand(recorder, clock):
    consumer = recorder.register("a", HistoryParameters(max_age=60))
    put(recorder, (0, 1), (50, 2), (1, 3), (55, 4), (2, 5))
    clock.advance(100)
    batch = consumer.get_thing_history()
    assert (sequences(batch), batch.lost, batch.pending) == ([2, 4], 3, 0)


def test_a_long_backlog_of_single_entries_keeps_its_order(recorder):
    consumer = recorder.register("a")
    for number in range(200):
        put(recorder, (number, number))
        consumer.status()
    assert [entry.values["x"] for entry in consumer.get_thing_history()] == list(range(200))


def test_consumers_that_share_the_work_get_their_own_things(recorder):
    patterns = ["a", "b", ["a", "c"], "*"]
    consumers = [recorder.register(pattern, minutes()) for pattern in patterns]
    for name in "abc":
        put(recorder, (0, 1), (60, 2), thing=name)
    recorder.close_windows()
    assert ["".join(each.get_thing_history().things) for each in consumers] == ["aa", "bb", "acac", "abcabc"]


def test_a_known_token_resumes_or_names_the_difference(recorder):
    recorder.register("a", minutes(), token="cloud")
    assert recorder.register(["a"], minutes(sampling_window=60), token="cloud") == recorder.consumer("cloud")
    with pytest.raises(ValueError, match=r"sampling_window 1m, not 1h.*replace=True"):
        recorder.register("a", minutes(sampling_window="1h"), token="cloud")
    with pytest.raises(KeyError, match="'clod'"):
        recorder.consumer("clod")


def test_replacing_applies_from_the_open_windows_on_and_discards_nothing(recorder, clock):
    recorder.register(["a", "b"], minutes("n"), token="cloud")
    put(recorder, (0, 1), (60, 2), (70, 4))
    put(recorder, (0, 9), thing="b")
    clock.advance(5)
    consumer = recorder.register("a", minutes("sum"), token="cloud", replace=True)
    put(recorder, (80, 6), (10, 5))
    recorder.close_windows()
    assert polled(consumer) == [
        (0, {"x": 1, "x.N": 1}),
        (0, {"x": 9, "x.N": 1}),
        (0, {"x": 5, "x.Sum": 6}, "revised"),
        (60, {"x": 6, "x.Sum": 12}),
    ]


@pytest.mark.parametrize(
    ("window", "expected"),
    [("30s", [(0, {"x": 1}), (30, {"x": 3})]), ("1h", [(0, {"x": 3})]), (0, [(0, {"x": 2}), (50, {"x": 3})])],
)
def test_replacing_the_window(recorder, window, expected):
    recorder.register("a", minutes(), token="cloud")
    put(recorder, (0, 1), (40, 2))
    consumer = recorder.register("a", minutes(sampling_window=window), token="cloud", replace=True)
    put(recorder, (50, 3))
    recorder.close_windows()
    assert polled(consumer) == expected


def test_an_unused_token_expires(recorder, clock):
    consumer = recorder.register("a", HistoryParameters(token_expiration="1h"))
    clock.advance("59m")
    consumer.get_thing_history()
    clock.advance("59m")
    assert recorder.consumers() == [consumer]
    clock.advance("1m")
    with pytest.raises(KeyError):
        consumer.get_thing_history()


def test_deleting_the_owner_unregisters(recorder):
    consumer = recorder.register("*", HistoryParameters(owner_thing="uplink", owner_name="Uplink"))
    assert consumer.status()["owner_name"] == "Uplink"
    recorder.delete_thing("uplink")
    assert recorder.consumers() == []


def test_a_poll_waits_for_a_window_on_the_real_clock():
    with Recorder() as recorder:
        consumer = recorder.register("a", HistoryParameters(sampling_window="50ms"))
        threading.Timer(0.05, recorder.thing("a").set, ["x", 1.0]).start()
        assert len(consumer.get_thing_history(min_count=1, timeout=60)) == 1
        assert len(consumer.get_thing_history(min_count=1, timeout=0.05)) == 0


def test_closing_wakes_a_poll(recorder):
    consumer = recorder.register("a")
    threading.Timer(0.2, recorder.close).start()
    assert len(consumer.get_thing_history(min_count=1, timeout=None)) == 0
    for call in consumer.get_thing_history, recorder.things, lambda: put(recorder, (0, 1.0)):
        with pytest.raises(ClosedError):
            call()


def test_async_polls_take_no_threads_and_a_cancelled_one_takes_nothing(recorder):
    consumers = [recorder.register("a") for _ in range(50)]

    async def run():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        polls = [asyncio.create_task(c.get_thing_history_async(min_count=1, timeout=60)) for c in consumers]
        await asyncio.sleep(0.05)
        assert await asyncio.wait_for(asyncio.to_thread(lambda: "the one thread is free"), 30)
        polls[0].cancel()
        put(recorder, (0, 1))
        return await asyncio.gather(*polls[1:])

    assert [len(batch) for batch in asyncio.run(run())] == [1] * 49
    assert len(consumers[0].get_thing_history()) == 1


@pytest.mark.parametrize("taken", [False, True])
def test_an_async_poll_never_waits_for_the_lock_and_gives_back_what_it_took(recorder, monkeypatch, taken):
    consumer, busy, release = recorder.register("a"), threading.Event(), threading.Event()
    count_up(recorder, 3)

    def hold_the_lock():
        with recorder._engine.read():
            busy.set()
            assert release.wait(30)

    async def run():
        if taken:  # the poll's own thread then holds it, after moving the position
            monkeypatch.setattr(
                recorder._engine,
                "move",
                lambda *given, move=recorder._engine.move, **more: (move(*given, **more), hold_the_lock()),
            )
        else:
            asyncio.get_running_loop().run_in_executor(None, hold_the_lock)
            busy.wait(30)
        poll = asyncio.create_task(consumer.get_thing_history_async(clear=True))
        await asyncio.to_thread(busy.wait, 30)
        await asyncio.sleep(0.02)
        assert poll.cancel()
        await asyncio.wait([poll])
        release.set()

    asyncio.run(run())
    monkeypatch.undo()
    consumer.clear_history(through=3)  # none was handed out
    assert asyncio.run(consumer.get_thing_history_async(clear=True)).sequences.tolist() == [1, 2, 3]
    assert consumer.status()["uncleared"] == 0


def test_a_status_drops_no_entries(recorder, clock):
    consumer = recorder.register("a", HistoryParameters(max_age="1h"))
    count_up(recorder, 3)
    clock.step("1000d")
    assert (consumer.status()["uncleared"], recorder.status()["consumers"][0]["lost"]) == (0, 3)
    clock.step("-1000d")
    assert (consumer.status()["lost"], len(consumer.get_thing_history())) == (0, 3)


@pytest.mark.parametrize("on_disk", [False, True])
def test_writers_and_pollers_on_several_threads_lose_and_double_nothing(tmp_path, on_disk):
    count, done = 40_000, threading.Event()

    def write(writer):
        for number in range(count):
            thing, value = recorder.thing(f"t{number % 3}"), float(writer * count + number)
            thing.set("x", value, number / 100) if writer % 2 else thing.update(
                {"x": value, "y": "on"}, number / 100
            )

    def poll():
        got = []
        while True:
            last = done.is_set()
            batch = raw.get_thing_history(5000, min_count=1, timeout=0.01, clear=True)
            got += zip(batch.sequences.tolist(), batch.to_numpy().get("x", []), strict=True)
            if last and not batch:
                return got

    with Recorder(tmp_path if on_disk else None) as recorder, ThreadPoolExecutor(6) as pool:
        raw = recorder.register("*", token="raw")
        windows = recorder.register("*", minutes("n", cooldown_period="20ms"), token="windows")
        pollers = [pool.submit(poll) for _ in range(2)]
        try:
            list(pool.map(write, range(4)))
        finally:
            done.set()
        got = sorted(pair for poller in pollers for pair in poller.result())
        recorder.close_windows()
        newest = {(entry.thing, entry.time): entry.values["x.N"] for entry in windows.get_thing_history(0)}
    assert [sequence for sequence, _ in got] == list(range(1, 4 * count + 1))
    assert sorted(value for _, value in got) == list(range(4 * count))
    assert sum(newest.values()) == 4 * count


def test_closing_under_writers_keeps_every_call_that_returned(tmp_path):
    def write(name):
        with suppress(ClosedError):
            for number in itertools.count():
                recorder.thing(name).set("x", 1.0, float(number))
        return number

    with ThreadPoolExecutor(3) as pool, Recorder(tmp_path) as recorder:
        writers = [pool.submit(write, name) for name in "abc"]
        time.sleep(0.2)
    with Recorder(tmp_path) as recorder:
        assert [len(recorder.read(name)) for name in "abc"] == [writer.result() for writer in writers]


def test_adding_an_expiry_counts_from_then(recorder, clock):
    recorder.register("a", token="cloud")
    clock.advance("1d")
    consumer = recorder.register("a", HistoryParameters(token_expiration="1h"), token="cloud", replace=True)
    assert recorder.consumers() == [consumer]


def test_max_age_frees_a_stalled_consumers_entries(recorder, clock):
    recorder.register("a", HistoryParameters(max_age=10), token="stalled")
    for _ in range(100):
        put(recorder, (None, 1))
        clock.advance(1)
    assert recorder._engine._state.registry.registrations["stalled"].ring.count == 11


def test_a_later_registration_with_equal_parameters_shares_the_work(recorder, clock):
    first = recorder.register("a", minutes("n"))
    for _ in range(10):
        put(recorder, (None, 1))
        clock.advance(10)
    second = recorder.register("a", minutes("n"))
    assert len(recorder._engine._state.registry.feeds) == 1
    put(recorder, (1, 1))
    clock.advance(60)
    assert [(e.values["x.N"], e.revised) for e in second.get_thing_history()] == [
        (6, False),
        (7, True),
        (4, False),
    ]
    assert len(first.get_thing_history()) == 3


@pytest.mark.parametrize("on_disk", [False, True])
def test_ctrl_c_in_the_middle_of_a_fold_loses_nothing(tmp_path, monkeypatch, on_disk):
    absorb, handler = Current.absorb, signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        absorb(*arguments)

    monkeypatch.setattr(BackgroundJob, "poke", lambda self: None)
    with Recorder(tmp_path if on_disk else None) as recorder:
        consumer = recorder.register("a")
        count_up(recorder, 3)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Current, "absorb", interrupted)
            recorder.thing("a").get("x")
        assert len(consumer.get_thing_history()) == len(recorder.read("a")) == 3
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


def test_replacing_keeps_a_devices_own_clock(recorder, clock):
    recorder.register("a", minutes("n"), token="cloud")
    for second in range(0, 60, 10):
        put(recorder, (second - 7200, 1))
        consumer = recorder.register("a", minutes("n", max_hold=second + 1), token="cloud", replace=True)
        clock.advance(10)
    clock.advance(5)
    assert polled(consumer) == [(-7200, {"x": 1, "x.N": 6})]


def test_replacing_with_more_properties_gives_whole_windows(recorder):
    recorder.register("a", minutes("n", properties=["other"]), token="cloud")
    put(recorder, (0, 1), (60, 1))
    consumer = recorder.register("a", minutes("n"), token="cloud", replace=True)
    put(recorder, (1, 1), (61, 1))
    recorder.close_windows()
    assert polled(consumer) == [(0, {"x": 1, "x.N": 2}, "revised"), (60, {"x": 1, "x.N": 2})]


def test_changes_only_goes_on_from_the_last_value_that_it_delivered(recorder):
    put(recorder, (-1, "on"), (-5, "off"))
    consumer = recorder.register("a", HistoryParameters(changes_only=True))
    put(recorder, (0, "on"))
    assert [entry.values["x"] for entry in consumer.get_thing_history()] == ["on", "off", "on"]


def test_of_two_polls_the_one_that_gets_nothing_goes_on_waiting(tmp_path):
    async def run(consumer):
        polls = [asyncio.create_task(consumer.get_thing_history_async(min_count=1, timeout=60)) for _ in "ab"]
        for number in range(2):
            await asyncio.sleep(0.1)
            put(recorder, (number, number))
        return await asyncio.gather(*polls)

    with Recorder(tmp_path) as recorder:
        assert all(asyncio.run(run(recorder.register("a", token="shared"))))


FORKING = """
import os, thinghistory
thing = thinghistory.Recorder().thing("a")
thing.set("x", 0.0, 0.0)
if not os.fork():
    try:
        thing.set("x", 9.0, 9.0)
    except thinghistory.ClosedError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(thing.values)
"""


def test_a_forked_child_cannot_write_over_its_parent():
    printed = subprocess.check_output([sys.executable, "-c", FORKING], text=True)
    assert printed == "the recorder belongs to the parent process: open one after the fork\n{'x': 0.0}\n"
