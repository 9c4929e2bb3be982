import dataclasses
import time
from datetime import UTC, datetime

import attrs
import pytest

from tests.store.helpers import T0
from thinghistory import HistoryParameters, Recorder

MINUTES = HistoryParameters(sampling_window="1m", compute=["avg", "time_avg"], maintain_history_store=True)


class Shelf:
    def __init__(self, record_type=None, failures=0):
        self.record_type, self.failures, self.records = record_type, failures, []

    def add(self, records):
        if self.failures:
            self.failures -= 1
            raise ConnectionError("not now")
        self.records += records


@pytest.mark.parametrize("decorate", [attrs.frozen, dataclasses.dataclass])
def test_records_are_filled_by_field_name(decorate):
    @decorate
    class Reading:
        thing: str
        time: datetime
        sequence: int
        temp_avg: float
        temp_time_avg: float
        pressure: float
        unit: str = "°C"

    shelf = Shelf(Reading)
    with Recorder() as recorder:
        recorder.register("*", MINUTES, store=shelf)
        recorder.thing("boiler").update({"temp": 70, "time": "noon", "other": 1}, at=T0)
        recorder.close_windows()
        recorder.drain()
    assert shelf.records == [Reading("boiler", datetime.fromtimestamp(T0, UTC), 1, 70.0, 70.0, None)]


def test_a_store_that_raises_gets_the_entries_again(caplog):
    shelf = Shelf(failures=2)
    with Recorder() as recorder:
        consumer = recorder.register("*", store=shelf)
        recorder.thing("boiler").extend([T0, T0 + 1], {"x": [1, 2]})
        recorder.drain()
        assert consumer.status()["mirror"] == {"sent": 2, "failures": 2, "error": None, "replicas": []}
        with pytest.raises(ValueError, match="history store"):
            consumer.get_thing_history()
    assert [entry.values for entry in shelf.records] == [{"x": 1}, {"x": 2}]
    assert caplog.text.count("ConnectionError: not now") == 1


def test_after_reopening_entries_wait_for_the_callers_store(tmp_path):
    with Recorder(tmp_path) as recorder:
        recorder.register("*", MINUTES, token="t", store=Shelf())
    with Recorder(tmp_path) as recorder:
        recorder.thing("boiler").set("temp", 1, at=T0)
        recorder.close_windows()
        with pytest.raises(TimeoutError, match=r"store=\.\.\."):
            recorder.drain(0)
        recorder.register("*", MINUTES, token="t", store=(shelf := Shelf()))
        recorder.drain()
        assert (len(shelf.records), recorder.store.count_histories()) == (1, 0)

        recorder.register("*", MINUTES, token="t")
        recorder.thing("boiler").set("temp", 1, at=T0 + 60)
        recorder.close_windows()
        recorder.drain()
        assert (len(shelf.records), recorder.store.count_histories()) == (1, 1)


def test_an_idle_pump_does_not_read(monkeypatch):
    with Recorder() as recorder:
        consumer = recorder.register("*", store=Shelf())
        recorder.drain()
        time.sleep(0.1)
        reads, take = [], consumer._take
        monkeypatch.setattr(consumer, "_take", lambda *args, **more: reads.append(1) or take(*args, **more))
        time.sleep(0.4)
        assert len(reads) <= 1


@pytest.mark.parametrize(("store", "message"), [([], r"add\(records\)"), (Shelf(dict), "attrs class")])
def test_an_object_that_is_no_store_is_refused(store, message):
    with Recorder() as recorder:
        with pytest.raises(TypeError, match=message):
            recorder.register("*", store=store)
        assert recorder.consumers() == []


def test_entries_wait_for_their_store_after_a_kill_during_register(tmp_path, monkeypatch):
    mirrored = HistoryParameters(maintain_history_store=True)
    with Recorder(tmp_path) as recorder:
        recorder.thing("boiler").set("x", 1)
        monkeypatch.setattr(recorder._mirrors, "attach", lambda *_: None)  # it gets no further
        recorder.register("*", mirrored, token="t", store=Shelf())
    with Recorder(tmp_path) as recorder:
        with pytest.raises(TimeoutError, match="waits for register"):
            recorder.drain()
        recorder.register("*", mirrored, token="t", store=(shelf := Shelf()))
        recorder.drain()
    assert [entry.values for entry in shelf.records] == [{"x": 1}]
