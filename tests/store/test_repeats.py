"""What a mirror is given a second time is neither doubled nor lost."""

import attrs
import pytest

from tests.store import mirrored
from tests.store.helpers import T0, Batch, column, rows, values, window
from tests.store.mirrored import BOILER, UPDATES, settle
from thinghistory import HistoryParameters, ManualClock, Recorder
from thinghistory.core.windows.timers import PARTIAL, REVISED
from thinghistory.store import HistoryStore
from thinghistory.store.mirroring.mirror import Mirror

MINUTES = attrs.evolve(UPDATES, sampling_window="1m", properties=["x.Sum"])
clock, recorder = mirrored.clock, mirrored.recorder  # fixtures


def stored(recorder):
    settle(recorder)
    return values(recorder.store, BOILER)


def expiring(parameters):
    return attrs.evolve(parameters, history_store_parameters={"expires_after": "1h"})


def total(store, key):
    store.register_digest({"name": "d", "columns": [column("total", "float", "sumvalue", key)]})
    store.digest_histories("d")
    return rows(store, "dh_d_vw")[0][0]


def test_registering_again_adds_just_the_values_that_are_missing(recorder):
    consumer = recorder.register("*", attrs.evolve(UPDATES, properties=["x"]), token="t")
    boiler = recorder.thing("boiler")
    boiler.update({"x": 1, "y": 2}, at=T0 - 10)
    boiler.set("x", 3, at=T0)
    consumer.unregister()
    boiler.set("x", 3, at=T0)
    recorder.register("*", UPDATES, token="t")
    boiler.set("x", 1, at=T0 - 10)
    found = sorted(item for event in stored(recorder) for item in event.items())
    assert found == [("x", 1), ("x", 1), ("x", 3), ("x", 3), ("y", 2)]


def test_a_window_given_again_in_part_does_not_add_to_the_whole(recorder):
    Mirror(recorder.store, "t", "first", MINUTES).write(Batch([window(1, "boiler", 0, {"n": 60})]))
    again = Mirror(recorder.store, "t", "second", MINUTES, seeded=1)
    again.write(
        Batch([window(1, "boiler", 0, {"n": 20}, PARTIAL), window(2, "boiler", 0, {"n": 1}, PARTIAL)])
    )
    assert values(recorder.store, BOILER) == [{"n": 60}, {"n": 1}]


def test_a_registration_that_ignores_history_replaces_no_earlier_window(recorder):
    ignoring = attrs.evolve(MINUTES, ignore_existing_history=True)
    consumer = recorder.register("*", ignoring, token="t")
    recorder.thing("boiler").set("x", 100, at=T0)
    stored(recorder)
    consumer.unregister()
    recorder.register("*", ignoring, token="t")
    for max_count, expected in ((50, [1, 1, 100]), (60, [2, 2, 100])):
        recorder.thing("boiler").extend([T0 + 1, T0 + 60], {"x": [1, 1]})
        assert sorted(event["x.Sum"] for event in stored(recorder)) == expected
        recorder.register("*", attrs.evolve(ignoring, max_count=max_count), token="t", replace=True)


@pytest.mark.parametrize(("parameters", "key"), [(UPDATES, "x"), (MINUTES, "x.Sum")])
def test_registering_again_brings_back_nothing_that_has_expired(recorder, clock, parameters, key):
    consumer = recorder.register("*", expiring(parameters), token="t")
    boiler = recorder.thing("boiler")
    boiler.set("x", 1, at=T0)
    stored(recorder)
    assert total(recorder.store, key) == 1
    consumer.unregister()
    clock.advance("2h")
    boiler.set("x", 10, at=T0 + 600)
    recorder.register("*", expiring(parameters), token="t")
    boiler.set("x", 100, at=T0 - 600)
    assert stored(recorder) == [{key: 100}, {key: 10}]
    assert total(recorder.store, key) == 111


def test_an_expired_window_stays_expired_and_a_late_one_can_be_revised(recorder, clock):
    store = recorder.store
    mirror = Mirror(store, "t", "id", expiring(MINUTES))
    first = Batch([window(1, "boiler", 0, {"x": 1})])
    mirror.write(first)
    assert total(store, "x") == 1
    clock.advance("2h")
    store.expire()
    mirror.write(first)  # as after a kill
    mirror.write(Batch([window(2, "boiler", 0, {"x": 2}, REVISED)]))
    mirror.write(Batch([window(3, "boiler", -5, {"x": 10}), window(4, "boiler", -5, {"x": 20}, REVISED)]))
    assert total(store, "x") == 21
    mirror.write(Batch([window(5, "boiler", -5, {"x": 30}, REVISED)]))
    assert (values(store, BOILER), total(store, "x")) == ([{"x": 30}], 31)


def test_an_expired_event_from_a_wrong_clock_hides_no_other(recorder, clock):
    consumer = recorder.register("*", expiring(UPDATES), token="t")
    recorder.thing("boiler").set("x", 1, at=T0 + 10**8)
    consumer.unregister()
    clock.advance("2h")
    recorder.thing("boiler").set("x", 2, at=T0 + 600)
    recorder.register("*", expiring(UPDATES), token="t")
    assert {"x": 2} in stored(recorder)


def test_delete_store_reaches_a_mirror_that_polling_has_replaced(recorder):
    recorder.register("*", UPDATES, token="t")
    recorder.thing("boiler").set("x", 1)
    assert stored(recorder)
    recorder.register("*", HistoryParameters(), token="t", replace=True).unregister(delete_store=True)
    assert recorder.store.count_histories() == 0


def test_a_replica_that_is_added_later_gets_the_events_so_far(recorder, tmp_path):
    central = attrs.evolve(UPDATES, history_store_parameters={"replicas": [str(tmp_path / "central")]})
    for x, parameters in enumerate([UPDATES, central, UPDATES, central]):
        recorder.register("*", parameters, token="t", replace=True)
        recorder.thing("boiler").set("x", x, at=T0 + x)
        recorder.drain()
    with HistoryStore(tmp_path / "central") as replica:
        assert values(replica, BOILER) == [{"x": x} for x in range(4)]


def windowed(window, **more):
    return attrs.evolve(MINUTES, sampling_window=window, properties=["x.Sum", "x.Increase"], **more)


@pytest.mark.parametrize(
    "changes",
    [
        [windowed("1m"), windowed("1h")],
        [windowed("1h"), windowed("1m"), windowed("1h")],
        [
            windowed("5m"),
            windowed("5m", window_offset="2m"),
            windowed("5m", window_offset="2m", max_hold="1h"),
        ],
    ],
)
@pytest.mark.parametrize("late", [False, True])
def test_changing_the_window_counts_each_value_once(tmp_path, url, changes, late):
    given = []

    def put(second):
        given.append(2 ** len(given))
        recorder.thing("boiler").set("x", given[-1], at=T0 + second)

    for step, parameters in enumerate(changes):
        with Recorder(tmp_path / "data", node="pi", store_url=url, clock=ManualClock(T0)) as recorder:
            recorder.register("*", parameters, token="t", replace=True)
            put(200 * step + 10)
        with Recorder(tmp_path / "data", node="pi", store_url=url, clock=ManualClock(T0)) as recorder:
            put(200 * step + 70)
            settle(recorder)
            put(5 if late else 200 * step + 130)
    with Recorder(tmp_path / "data", node="pi", store_url=url, clock=ManualClock(T0)) as recorder:
        events = stored(recorder)
        assert total(recorder.store, "x.Sum") == sum(given)
        assert late or sum(event["x.Increase"] for event in events) == given[-1] - given[0]


def test_a_window_outlasts_a_spell_without_windows(recorder, clock):
    for x, parameters in ((1, MINUTES), (10, UPDATES), (100, MINUTES)):
        recorder.register("*", parameters, token="t", replace=True)
        recorder.thing("boiler").set("x", x, at=T0)
        events = stored(recorder)
    assert sorted(value for event in events for value in event.values()) == [1, 10, 100]


def test_an_open_window_that_repeats_nothing_goes_on_with_the_new_length(recorder):
    for x, window_length in ((1, "1m"), (10, "1h")):
        recorder.register("*", windowed(window_length), token="t", replace=True)
        recorder.thing("boiler").set("x", x, at=T0 + 60 * x)
    assert stored(recorder) == [{"x.Sum": 11, "x.Increase": 9}]
