"""When batches complete, as timelines on a manual clock."""

import json
import time

import pytest

from tests.forwarding.helpers import START, config
from tests.waiting import eventually
from thinghistory import HistoryParameters, Recorder, StorageError
from thinghistory.forwarding import Forwarder, InactiveAggregatorError, stored_status


class Batches(list):
    def __call__(self, batch):
        self.append(json.loads(batch.body))

    def stay(self, expected):
        eventually(lambda: len(self) >= len(expected))
        time.sleep(0.05)
        return self == expected


def test_a_batch_completes_by_size_or_after_the_last_message(recorder, clock):
    with Forwarder(recorder, [config(completion_size=3, listener=(got := Batches()))]) as forwarder:
        for message in "1234":
            forwarder.aggregator("cloud").submit(message)
        assert got.stay([[1, 2, 3]])
        clock.advance("9s")
        forwarder.aggregator(22).submit("5")
        clock.advance("9999ms")
        clock.step("1h")
        assert got.stay([[1, 2, 3]])
        clock.advance("1ms")
        assert got.stay([[1, 2, 3], [4, 5]])


@pytest.mark.parametrize("source", [None, "raw"])
def test_the_longest_wait_bounds_a_trickle(recorder, clock, source):
    recorder.register("*", token="raw")
    settings = {"source": source} if source else {"completion_max_wait": 10_000}
    with Forwarder(recorder, [config(listener=(got := Batches()), **settings)]) as forwarder:
        for round in range(2):
            clock.advance("1m")
            for number in range(4):
                clock.advance("3s")
                recorder.thing("t").set("n", number) if source else forwarder.aggregator(22).submit([number])
            clock.advance("999ms")
            assert got.stay(got[:round])
            clock.advance("1ms")
            eventually(lambda: forwarder.status()[0]["queued"] == 0)
        assert list(map(len, got)) == [4, 4]


def test_a_sources_entries_are_the_messages(recorder):
    recorder.register("*", HistoryParameters(sampling_window="1m", compute=["avg"]), token="minutes")
    with Forwarder(recorder, [config(source="minutes", listener=(got := Batches()))]) as forwarder:
        recorder.thing("boiler").extend([START, START + 1], {"temp": [70, 72]})
        recorder.close_windows()
        forwarder.drain()
    times = {"time": "2024-05-01T10:00:00Z", "end": "2024-05-01T10:01:00Z"}
    values = {"temp": 72, "temp.Avg": 71.0}
    assert got == [[{"sequence": 1, "thing": "boiler", **times, "values": values, "node": "gateway"}]]
    assert recorder.things() == ["boiler"]


def test_a_source_that_is_registered_anew_goes_on_under_new_keys(recorder):
    batches, raw = [], HistoryParameters(ignore_existing_history=True)
    recorder.register("*", raw, token="raw")
    with Forwarder(recorder, [config(source="raw", listener=batches.append)]) as forwarder:
        for _ in range(2):
            recorder.thing("t").set("n", 1)
            forwarder.drain()
            recorder.consumer("raw").unregister()
            eventually(lambda: "'raw'" in (forwarder.status()[0]["error"] or ""))
            recorder.register("*", raw, token="raw")
            eventually(lambda: forwarder.status()[0]["error"] is None)
    first, second = batches
    assert first.body == second.body and first.key != second.key


@pytest.mark.parametrize(("data_type", "logged"), [("json", [1, 2]), ("record", "1\n2")])
def test_with_no_listener_a_batch_is_logged(data_type, logged):
    with Recorder() as recorder, Forwarder(recorder, [config(data_type=data_type)]) as forwarder:
        for message in "12":
            forwarder.aggregator(22).submit(message)
        forwarder.drain()
        events = recorder.store.get_history(["jobconfig", 22]).events
        assert [event.values for event in events] == [{"msg1": logged}]


def test_a_key_is_used_once_for_each_aggregator_also_after_a_restart(recorder):
    configs = [config(), config(name="other *?", entity_id=23)]
    for fresh in True, False:
        with Forwarder(recorder, configs) as forwarder:
            assert [forwarder.aggregator(id).submit("1", once="k") for id in (22, 23)] == [fresh] * 2
            assert [status["queued"] for status in forwarder.status()] == [1, 1]


def test_messages_outlast_every_change_of_the_config(recorder):
    got = Batches()
    with Forwarder(recorder, [config(listener=got)]) as forwarder:
        forwarder.aggregator(22).submit("1")
    with Forwarder(recorder, [config(listener=got, active=False, completion_size=1)]) as forwarder:
        with pytest.raises(InactiveAggregatorError):
            forwarder.aggregator(22).submit("2")
        assert got.stay([])
    with Forwarder(recorder, []) as forwarder:
        [status] = forwarder.status()
        assert status["queued"] == 1 and "no longer configured" in status["error"]
    with pytest.raises(ValueError, match="holds 1 messages of data-type json"):
        Forwarder(recorder, [config(data_type="xml")])
    with Forwarder(recorder, [config(listener=got, entity_id=7)]) as forwarder:
        forwarder.drain()
    assert got == [[1]]
    Forwarder(recorder, []).close()
    assert stored_status(recorder.directory) == []


def test_queues_that_a_kill_left_unmade_have_no_status(recorder):
    (recorder.directory / "queues").mkdir()
    assert stored_status(recorder.directory) == []


def test_a_trickle_does_not_wear_the_disk_with_checkpoints(recorder):
    with Forwarder(recorder, [config(listener=Batches())]) as forwarder:
        before = set(recorder.directory.glob("queues/checkpoint-*"))
        for _ in range(50):
            forwarder.aggregator(22).submit(["x" * 5000], once=str(time.monotonic_ns()))
        forwarder.drain()
        assert set(recorder.directory.glob("queues/checkpoint-*")) == before


def test_a_newer_queue_is_refused(recorder):
    with Forwarder(recorder, [config()]) as forwarder:
        forwarder.aggregator(22).queue.note(version=2)
    with pytest.raises(StorageError, match="upgrade thinghistory"):
        Forwarder(recorder, [config()])
