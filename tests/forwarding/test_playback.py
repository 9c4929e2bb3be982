import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.forwarding.helpers import START, config
from tests.waiting import eventually
from thinghistory import HistoryParameters, HistoryStoreParameters, Recorder, StorageError
from thinghistory.forwarding import Forwarder, ForwardingConfig, Playback
from thinghistory.store import playback as store_playback

CLOUD = Playback("cloud")


@pytest.fixture(params=["sqlite", "postgresql"])
def recorder(request, tmp_path, clock, monkeypatch):
    monkeypatch.setattr(store_playback, "EVENTS_A_PAGE", 2)
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    with Recorder(tmp_path / "data", node="gateway", clock=clock, store_url=url) as opened:
        log = opened.store.log
        log(["batch", "B-1"], {"n": 3}, at=START + 3)
        log(["batch", "B-1"], {"n": 1}, at=START + 1, seal=True)
        log(["Batch"], {"n": 2}, at=START + 2, seal=True)
        log([7], {"n": 4}, at=START + 4, seal=True)
        log(["alarm"], {"n": 5}, at=START + 5, priority=-1, seal=True)
        log(["batch", "open"], {"n": 6}, at=START)
        yield opened


@pytest.fixture
def forwarder(recorder, listener):
    configs = [config(listener_url=listener.url), config(name="other", entity_id=23)]
    with Forwarder(recorder, ForwardingConfig(configs)) as running:
        yield running


@pytest.fixture
def arrived(forwarder, listener):
    def arrived():
        forwarder.drain()
        return [message["event"]["n"] for message in listener.messages()]

    return arrived


def test_complete_events_go_by_priority_then_time_and_once_to_each_target(
    forwarder, listener, arrived, recorder
):
    assert (forwarder.count(CLOUD), forwarder.play(CLOUD)) == (5, 5)
    assert (forwarder.count(CLOUD), forwarder.play(CLOUD)) == (0, 0)
    assert forwarder.count(Playback("other")) == forwarder.count(Playback()) == 5
    recorder.store.seal(["batch", "open"])
    assert (forwarder.play(CLOUD), arrived()) == (1, [5, 1, 2, 3, 4, 6])
    first = recorder.store.get_history(["batch", "B-1"]).events[0]
    expected = {"id": first.id, "labels": ["batch", "B-1"], "time": "2024-05-01T10:00:01Z", "event": {"n": 1}}
    assert listener.messages()[1] == expected


def test_containers_and_dates_choose(forwarder):
    for choice, count in [
        ({"containers": "batch"}, 2),
        ({"containers": "alarm, 7"}, 2),
        ({"containers": ["' OR 1=1 --", "\0"]}, 0),
        ({"start_date": "2024-05-01T10:00:02Z"}, 4),
        ({"end_date": "2024-05-01T12:00:02 02:00"}, 1),
        ({"start_date": "2024-05-01", "end_date": START + 4, "containers": "batch,Batch"}, 3),
    ]:
        playback = Playback("cloud", resend=True, **choice)
        assert (forwarder.count(playback), forwarder.play(playback)) == (count, count), choice


def test_resend_sends_only_what_is_chosen_again(forwarder, arrived):
    forwarder.play(CLOUD)
    assert forwarder.play(Playback("cloud", containers="batch", resend=True)) == 2
    assert (forwarder.play(CLOUD), arrived()) == (0, [5, 1, 2, 3, 4, 1, 3])


def test_tracing_sends_and_marks_nothing(forwarder, arrived, caplog):
    forwarder.play(Playback("cloud", containers="alarm"))
    with caplog.at_level(logging.INFO):
        assert forwarder.play(Playback("cloud", skip_duplicates_check=True)) == 5
    assert caplog.text.count('"labels"') == 5
    assert (arrived(), forwarder.count(CLOUD)) == ([5], 4)


def test_a_revised_window_counts_as_new(forwarder, recorder, listener):
    minutes = HistoryParameters(sampling_window="1m", compute=["n"], maintain_history_store=True)
    recorder.register("*", minutes, token="minutes")
    for times in [START, START + 60], [START + 1]:
        recorder.thing("boiler").extend(
            times, {"temp": [float("nan")] * len(times), "on": [True] * len(times)}
        )
        recorder.close_windows()
        recorder.drain()
        assert forwarder.play(Playback("cloud", containers="minutes")) == len(times)
    forwarder.drain()
    first, _, revised = listener.messages()
    assert (revised["id"], revised["labels"]) == (first["id"], ["minutes", "boiler", "gateway"])
    assert (first["event"]["on.N"], revised["event"]["on.N"], revised["event"]["temp"]) == (1, 2, None)


def mirror_into(url, recorder, token, seconds, **store_options):
    store = HistoryStoreParameters(url=str(url), **store_options)
    recorder.register(
        token, HistoryParameters(maintain_history_store=True, history_store_parameters=store), token=token
    )
    recorder.thing(token).extend([START + each for each in seconds], {"n": seconds})
    recorder.drain()


def test_mirrors_with_stores_of_their_own_are_played_in_one_order(forwarder, recorder, arrived, tmp_path):
    mirror_into(tmp_path / "a.db", recorder, "early", [0.5, 1.5, 3.5, 9.0])
    mirror_into(f"sqlite:///{tmp_path}/a.db", recorder, "urgent", [8.0], priority=-2)
    mirror_into(tmp_path / "b.db", recorder, "other", [2.5])
    with Recorder(node="neighbour") as neighbour:
        mirror_into(tmp_path / "a.db", neighbour, "early", [99.0])
    assert forwarder.count(Playback(containers="other,alarm")) == 2
    assert (forwarder.count(CLOUD), forwarder.play(CLOUD), forwarder.play(CLOUD)) == (11, 11, 0)
    assert forwarder.play(Playback("cloud", containers="early", end_date=START + 2, resend=True)) == 2
    assert arrived() == [8.0, 5, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 9.0, 0.5, 1.5]


def test_awkward_and_large_events_arrive_exactly(forwarder, recorder, listener):
    event = {"text": "a\0\ud800\n", "big": 2**64 - 1, "huge": 1e300, "long": "x" * 3_000_000}
    recorder.store.log(["odd", 1.5, True], event, seal=True)
    forwarder.play(Playback("cloud", containers="odd"))
    forwarder.drain()
    [message] = listener.messages()
    assert (message["labels"], message["event"]) == (["odd", 1.5, True], event)


def test_two_at_once_share_the_events(forwarder, arrived):
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(forwarder.play, [CLOUD] * 4)) == 5
    assert arrived() == [5, 1, 2, 3, 4]


@pytest.mark.parametrize("mirrored", [[], [0.5, 1.5, 2.5]])
def test_a_failure_between_queue_and_store_repeats_nothing(
    forwarder, recorder, arrived, monkeypatch, tmp_path, mirrored
):
    def fail(*_):
        raise StorageError("the store is down")

    if mirrored:
        mirror_into(tmp_path / "a.db", recorder, "apart", mirrored)
    with monkeypatch.context() as patch:
        patch.setattr(store_playback.Ledger, "mark", fail)
        job = forwarder.start_playback(CLOUD)
        eventually(lambda: job.state == "failure")
    assert job.error == "the store is down"
    left = 5 if mirrored else 3
    assert (forwarder.count(CLOUD), forwarder.play(CLOUD)) == (left, left)
    assert arrived() == [5, *sorted([1, 2, 3, 4, *mirrored])]


def test_without_a_target_nothing_is_sent(forwarder, arrived):
    with pytest.raises(ValueError, match="without a target"):
        forwarder.play(Playback())
    assert arrived() == []


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"start_date": "May 1"}, "start_date must be a time"),
        ({"start_date": "2024-05-02", "end_date": "2024-05-01"}, "is after end_date"),
        ({"containers": " , "}, "containers is empty"),
    ],
)
def test_a_wrong_choice_is_refused(choice, cause):
    with pytest.raises(ValueError, match=cause):
        Playback(**choice)
