"""Bad uplinks and choosy listeners."""

import errno
import json
import logging
import os
import shutil
import threading
import time
from contextlib import closing
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.forwarding.helpers import Listener, config
from tests.waiting import eventually
from thinghistory import HistoryParameters, Recorder, StorageError
from thinghistory.forwarding import Batch, Forwarder, ListenerError, RefusedError, stored_status
from thinghistory.forwarding.sending import http_listener
from thinghistory.forwarding.sending.http_listener import HttpListener
from thinghistory.store import retry_loop


@pytest.fixture(autouse=True)
def quick_back_off(monkeypatch):
    monkeypatch.setattr(retry_loop, "FIRST_DELAY", 0.001)
    monkeypatch.setattr(retry_loop, "LONGEST_DELAY", 0.02)


def submit(forwarder, numbers, name="cloud"):
    for number in numbers:
        forwarder.aggregator(name).submit(str(number))


def status(forwarder):
    return forwarder.status()[0]


def aside(forwarder):
    return [json.loads(each.message) for each in forwarder.aggregator("cloud").set_aside()]


def refusing(poison, code=422):
    return lambda request: code if poison & set(json.loads(request.body)) else 200


@pytest.mark.parametrize("code", [None, 301, 401, 403, 404, 409, 429, 500, 503])
def test_a_failed_batch_comes_again_unchanged_also_after_a_restart(recorder, listener, code):
    listener.answer = lambda request: code
    with Forwarder(recorder, [config(listener_url=listener.url, completion_timeout=0)]) as forwarder:
        submit(forwarder, [0])
        eventually(lambda: status(forwarder)["failures"])
        submit(forwarder, range(1, 5))
        eventually(lambda: status(forwarder)["failures"] >= 3)
        [stored] = stored_status(recorder.directory)
        assert stored["queued"] == 5 and stored["failures"] and str(code or "no answer") in stored["error"]
    listener.answer = lambda request: 200
    with Forwarder(recorder, [config(listener_url=listener.url, completion_size=3)]) as forwarder:
        forwarder.drain()
        assert forwarder.status() == stored_status(recorder.directory)
        assert (status(forwarder)["sent"], status(forwarder)["error"]) == (5, None)
    assert [request.body for request in listener.accepted()] == [b"[0]", b"[1,2,3]", b"[4]"]
    assert len({request.key for request in listener.requests}) == 3


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed_even_by_drain(recorder, listener, as_date):
    def answer(request):
        return (
            200
            if listener.requests
            else (429, {"Retry-After": formatdate(time.time() + 2) if as_date else 1})
        )

    listener.answer = answer
    with Forwarder(recorder, [config(listener_url=listener.url)]) as forwarder:
        submit(forwarder, [1])
        forwarder.drain()
    first, second = listener.requests
    assert second.time - first.time > 0.9


def test_a_date_to_retry_after_is_by_the_listeners_clock(listener, monkeypatch):
    listener.answer = lambda _: (503, {"Retry-After": formatdate(time.time() + 600)})
    monkeypatch.setattr(http_listener, "time", SimpleNamespace(time=lambda: 20.0))  # in 1970
    with closing(HttpListener(listener.url, {}, 30)) as send, pytest.raises(ListenerError) as failure:
        send(Batch.of([b"1"], "json", "here"))
    assert 0 < failure.value.retry_after <= 600


def test_a_listener_that_hangs_holds_up_no_other(recorder, listener):
    released = threading.Event()
    with Listener(lambda request: released.wait(30) and 200) as hanging:
        slow = config(listener_url=hanging.url, listener_timeout=50)
        with Forwarder(
            recorder, [slow, config(name="b", entity_id=1, listener_url=listener.url)]
        ) as forwarder:
            submit(forwarder, [1])
            with pytest.raises(TimeoutError, match="still has 1 queued"):
                forwarder.aggregator("cloud").drain(0.1)
            submit(forwarder, [2], "b")
            forwarder.aggregator("b").drain()
            eventually(lambda: "ReadTimeout" in (status(forwarder)["error"] or ""))
            released.set()
            forwarder.drain()
        assert (hanging.messages(), listener.messages()) == ([1], [2])


@pytest.mark.parametrize("code", [400, 413, 422])
@pytest.mark.parametrize("size", [1, 8])
def test_a_refused_message_is_set_aside_and_can_be_sent_again(recorder, listener, code, size):
    listener.answer = refusing({0, 13}, code)
    configs = [config(listener_url=listener.url, completion_size=size)]
    with Forwarder(recorder, configs) as forwarder:
        submit(forwarder, range(20))
        forwarder.drain()
    assert listener.messages() == [n for n in range(20) if n not in (0, 13)]
    listener.answer = lambda request: 200
    with Forwarder(recorder, configs) as forwarder:
        aggregator = forwarder.aggregator(22)
        assert aside(forwarder) == [0, 13] and status(forwarder)["set_aside"] == 2
        [second] = aggregator.set_aside(after=1)
        assert f"answered {code}" in second.reason
        assert (aggregator.resend_set_aside(through=1), aggregator.discard_set_aside()) == (1, 1)
        forwarder.drain()
        assert aside(forwarder) == []
    assert listener.messages()[18:] == [0]


@settings(max_examples=40)
@given(st.sets(st.integers(0, 24)), st.integers(1, 12), st.sets(st.integers(0, 60), max_size=8))
def test_the_rest_arrive_once_in_order_whatever_is_refused_and_whichever_answers_are_lost(poison, size, lost):
    taken, calls = {}, []

    def listener(batch):
        calls.append(numbers := json.loads(batch.body))
        if refused := poison & set(numbers):
            raise RefusedError(str(refused)) if len(calls) not in lost else OSError("no answer")
        assert taken.setdefault(batch.key, numbers) == numbers
        if len(calls) in lost:
            raise OSError("no answer")

    configs = [config(listener=listener, completion_size=size)]
    with Recorder() as recorder, Forwarder(recorder, configs) as forwarder:
        submit(forwarder, range(26))
        forwarder.drain()
        assert aside(forwarder) == sorted(poison)
    assert [n for numbers in taken.values() for n in numbers] == sorted(set(range(26)) - poison)


def test_a_listener_that_refuses_everything_loses_nothing(recorder, listener):
    def recover_between_rounds(request):
        if request.body != b"[4]":
            return 400
        listener.answer = lambda request: 200
        return 200

    with Forwarder(recorder, [config(listener_url=listener.url, completion_size=4)]) as forwarder:
        submit(forwarder, range(4))
        forwarder.drain()
        listener.answer = lambda request: 400
        submit(forwarder, range(4, 20))
        eventually(lambda: sum(request.body == b"[4]" for request in listener.requests) > 8)
        assert (status(forwarder)["queued"], aside(forwarder)) == (16, [])
        listener.answer = recover_between_rounds
        forwarder.drain()
        assert (listener.messages(), aside(forwarder)) == (list(range(20)), [])


def test_a_listener_that_refuses_everything_is_seldom_probed(recorder):
    """Only a recovery during a probe can disturb the order, so the oldest message is tried between them."""
    offered = []

    def refuse(batch):
        offered.append(json.loads(batch.body))
        time.sleep(0.01)
        raise RefusedError("no")

    with Forwarder(recorder, [config(listener=refuse, completion_size=1)]) as forwarder:
        submit(forwarder, range(200))
        eventually(lambda: offered.count([0]) > 20)
    assert 9 <= offered[-20:].count([0]) <= 11


def test_a_recovery_during_a_probe_moves_that_message_alone_and_is_logged(recorder, caplog):
    taken = []

    def recover_at_3(batch):
        if not taken and batch.body != b"[3]":
            raise RefusedError("no")
        taken.extend(json.loads(batch.body))

    with Forwarder(recorder, [config(listener=recover_at_3)]) as forwarder:
        submit(forwarder, range(6))
        forwarder.drain()
        assert (taken, aside(forwarder)) == ([3, 0, 1, 2, 4, 5], [])
    assert caplog.text.count("got message 4 ahead of its turn") == 1


def test_a_backlog_that_is_read_ahead_keeps_its_batches_and_obeys_limits_after_a_failure(recorder):
    taken, down = [], threading.Event()

    def listener(batch):
        if down.is_set() and len(taken) == 2:
            raise ConnectionError
        taken.append([entry["values"]["n"] for entry in json.loads(batch.body)])

    recorder.register("*", HistoryParameters(max_count=11), token="raw")
    recorder.thing("t").extend(range(11), {"n": range(11)})
    down.set()
    with Forwarder(recorder, [config(listener=listener, source="raw", completion_size=2)]) as forwarder:
        eventually(lambda: status(forwarder)["failures"])
        assert status(forwarder)["queued"] == 7
        recorder.thing("t").extend(range(11, 19), {"n": range(11, 19)})
        down.clear()
        eventually(lambda: status(forwarder)["queued"] == 1)
    assert taken == [[n, n + 1] for n in (0, 2, 4, 8, 10, 12, 14, 16)]


def test_an_entry_too_large_for_one_value_is_set_aside_whole(recorder, listener):
    listener.answer = lambda request: 413 if len(request.body) > 1000 else 200
    large = {name: name * 900_000 for name in "aäc"} | {"ä": "ä" * 400_000}
    recorder.register("*", token="raw")
    with Forwarder(recorder, [config(listener_url=listener.url, source="raw")]) as forwarder:
        for values in large, {"b": "b" * 2000}, {"n": 1}:
            recorder.thing("t").update(values)
        forwarder.drain()
        assert [entry["values"] for entry in aside(forwarder)] == [large, {"b": "b" * 2000}]
        listener.answer = lambda request: 200
        forwarder.aggregator(22).resend_set_aside()
        forwarder.drain()
    assert [entry["values"] for entry in listener.messages()] == [{"n": 1}, large, {"b": "b" * 2000}]


def test_a_sources_limit_does_not_change_the_batch_in_hand(recorder, listener):
    listener.answer = lambda request: None
    recorder.register("*", HistoryParameters(max_count=2), token="raw")
    with Forwarder(
        recorder, [config(listener_url=listener.url, source="raw", completion_size=2)]
    ) as forwarder:
        recorder.thing("t").extend([1, 2], {"n": [1, 2]})
        eventually(lambda: listener.requests)
        recorder.thing("t").extend([3], {"n": [3]})
        listener.answer = lambda request: 200
        eventually(lambda: status(forwarder)["sent"])
        forwarder.drain()
    assert [entry["values"]["n"] for entry in listener.messages()] == [1, 2, 3]


def test_queues_that_are_newer_than_the_recorder_skip_nothing(tmp_path, listener):
    """As after restoring a backup, which copies the one and then the other."""
    with Recorder(tmp_path / "old") as recorder:
        recorder.register("*", token="raw")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    for name, numbers in ("new", [1, 2]), ("old", [3, 4, 5]):
        with Recorder(tmp_path / name) as recorder:
            recorder.thing("t").extend(numbers, {"n": numbers})
            with Forwarder(recorder, [config(listener_url=listener.url, source="raw")]) as forwarder:
                forwarder.drain()
        if name == "new":
            shutil.copytree(tmp_path / "new/queues", tmp_path / "old/queues")
    assert [entry["values"]["n"] for entry in listener.messages()] == [1, 2, 3, 4, 5]


def test_a_full_disk_refuses_messages_and_sending_goes_on(recorder, listener, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    listener.answer, accepted = lambda request: 503, 0
    with Forwarder(recorder, [config(listener_url=listener.url)]) as forwarder:
        with monkeypatch.context() as patch, pytest.raises(StorageError):
            patch.setattr(os, "posix_fallocate", full)
            try:
                while accepted < 20_000:
                    forwarder.aggregator(22).submit([accepted, "x" * 2000])
                    accepted += 1
            finally:
                listener.answer = lambda request: 200
                forwarder.drain()
        assert [number for number, _ in listener.messages()] == list(range(accepted))


def test_a_redirect_is_followed_only_within_the_origin(recorder, listener):
    moves = {"/ingest": (308, {"Location": "/moved"})}
    listener.answer = lambda request: moves.get(request.path, 200)
    configs = [config(listener_url=listener.url, listener_headers={"X-Key": "hunter2"})]
    with Listener() as other, Forwarder(recorder, configs) as forwarder:
        submit(forwarder, [1])
        forwarder.drain()
        [moved] = listener.accepted()
        assert (moved.path, moved.body, moved.headers["X-Key"]) == ("/moved", b"[1]", "hunter2")
        moves["/moved"] = 307, {"Location": other.url}
        submit(forwarder, [2])
        forwarder.aggregator(22).flush()
        assert f"to http://127.0.0.1:{other.port}" in eventually(lambda: status(forwarder)["error"])
        assert (other.requests, status(forwarder)["queued"]) == ([], 1)


def test_no_secret_is_shown_or_stored(recorder, listener, caplog):
    caplog.set_level(logging.DEBUG)
    listener.answer = lambda request: 401
    url = listener.url.replace("//", "//me:hunter2@") + "/hunter2?key=hunter2"
    with Forwarder(recorder, [config(listener_url=url, listener_headers={"X-Key": "hunter2"})]) as forwarder:
        submit(forwarder, [1])
        with pytest.raises(TimeoutError, match="401 Unauthorized") as caught:
            forwarder.drain(0.5)
        assert "hunter2" not in f"{forwarder.status()}{caught.value}{caplog.text}"
    assert listener.requests[0].headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert not any(
        b"hunter2" in path.read_bytes() for path in recorder.directory.rglob("*") if path.is_file()
    )
