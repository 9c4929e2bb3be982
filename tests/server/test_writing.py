import asyncio
import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException

from tests.server.helpers import bearer, serving
from thinghistory import Recorder, StorageError
from thinghistory.formats.influx import line_protocol
from thinghistory.server.intake import parsing
from thinghistory.server.intake.updates import checked_updates

T0 = 1_714_557_600  # 2024-05-01T10:00:00Z
GOOD = {"thing": "a", "values": {"x": 1}}


def recorded(recorder):
    return [(entry.thing, entry.time_ns, entry.values) for entry in recorder.read("*")]


@pytest.mark.parametrize("wrap", [lambda update: update, lambda update: [update]], ids=["one", "list"])
def test_values_keep_their_types(served, wrap):
    values = {"f": 1.0, "i": -(2**63), "u": 2**64 - 1, "b": True, "s": "é", "n": None, "l": [1, {"k": 2.5}]}
    assert served.client.post("/api/updates", json=wrap({"thing": "a", "values": values})).status_code == 204
    [(_, at_ns, found)] = recorded(served.recorder)
    assert repr(sorted(found.items())) == repr(sorted(values.items()))
    assert abs(at_ns / 1e9 - time.time()) < 60


@pytest.fixture(params=[parsing.SMALL, 0], ids=["as few", "in bulk"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(parsing, "SMALL", request.param)


def test_times_are_rfc_3339_to_the_nanosecond_or_epoch_seconds(served, either_way):
    stamps = [T0, T0 + 0.25, "2024-05-01T12:00:01+02:00", "2024-05-01t10:00:02.123456789z"]
    served.client.post("/api/updates", json=[GOOD | {"at": at} for at in stamps])
    offsets = [at_ns - T0 * 10**9 for _, at_ns, _ in recorded(served.recorder)]
    assert offsets == [0, 250_000_000, 10**9, 2_123_456_789]


def test_a_bad_update_is_named_and_nothing_of_its_request_is_recorded(served, either_way):
    faults = [
        (5, "must be an object"),
        ({"values": {"x": 1}}, '"thing" of'),
        ({"thing": "", "values": {"x": 1}}, "1 to 1,024 bytes"),
        ({"thing": ["a"], "values": {"x": 1}}, "must be text"),
        ({"thing": "a"}, 'needs "values"'),
        ({"thing": "a", "values": [1]}, 'needs "values"'),
        ({"thing": "a", "values": {"": 1}}, "a property's name"),
        ({"thing": "a", "values": {"x": "x" * (2 << 20)}}, "larger than 1 MiB"),
        (GOOD | {"time": T0}, "the field 'time'"),
        (GOOD | {"at": T0 * 1000}, "divide milliseconds"),
        (GOOD | {"at": "2024-05-01T10:00:00"}, "has no offset"),
        (GOOD | {"at": "soon"}, "such as 2024"),
        (GOOD | {"at": True}, "RFC 3339"),
        (GOOD | {"at": [1]}, "RFC 3339"),
    ]
    for bad, cause in faults:
        for body in bad, [GOOD | {"at": 1}, bad]:
            answer = served.client.post("/api/updates", json=body)
            assert (answer.status_code, cause in answer.json()["error"]) == (400, True), answer.text
    assert "update 1 " in served.client.post("/api/updates", json=[GOOD, {"thing": "a"}]).json()["error"]
    assert served.recorder.things() == []


def test_empty_writes_and_a_byte_order_mark_are_accepted(served, either_way):
    for body in b"[]", b'[{"thing": "a", "values": {}}]', b'\xef\xbb\xbf{"thing": "b", "values": {"x": 1}}':
        assert served.client.post("/api/updates", content=body).status_code == 204
    assert served.client.post("/write", content=b"").status_code == 204
    assert served.recorder.things() == ["b"]


VALUES = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text(max_size=3)
)
UPDATES = st.fixed_dictionaries(
    {
        "thing": st.sampled_from("abc"),
        "values": st.dictionaries(st.sampled_from("xyz"), VALUES | st.lists(VALUES, max_size=2)),
        "at": st.integers(0, 2),
    }
)


@settings(max_examples=40)
@given(st.lists(UPDATES, max_size=12))
def test_a_list_equals_its_updates_one_by_one(updates):
    def outcome(recorder):
        entries = recorder.consumer("all").get_thing_history(0)
        cells = [(e.thing, name, e.time_ns, repr(value)) for e in entries for name, value in e.values.items()]
        return sorted(cells, key=lambda cell: cell[:2])

    with Recorder() as whole, Recorder() as singly:
        for recorder in whole, singly:
            recorder.register("*", token="all")
        whole.extend(*checked_updates(updates, 0).tables())
        for update in updates:
            singly.thing(update["thing"]).update(update["values"], at=update["at"])
        assert outcome(whole) == outcome(singly)


@pytest.mark.parametrize("comment", ["", "# so not plain\n"])
@pytest.mark.parametrize("key", ["", "k"])
@pytest.mark.parametrize("count", [1, 3])
def test_lines_are_recorded_alike_whichever_way_they_take(served, comment, key, count):
    body = comment + "".join(f'm,z=1,a=2 f=1.5,i={n}i,on=t,s="é, x=1" {T0 + n}\n' for n in range(count))
    served.client.post("/write?precision=s", content=body, headers={"Idempotency-Key": key})
    values = [{"f": 1.5, "i": n, "on": True, "s": "é, x=1"} for n in range(count)]
    assert repr(recorded(served.recorder)) == repr(
        [("m,a=2,z=1", (T0 + n) * 10**9, each) for n, each in enumerate(values)]
    )
    assert served.client.post("/write", content=f"{comment}a x=1\nb {'x' * 2000}=1").status_code == 400
    assert served.recorder.things() == ["m,a=2,z=1"]


def test_more_properties_than_a_recorder_holds_are_refused_before_it_is_asked(served, monkeypatch):
    def bodies(things, names):
        updates = [{"thing": thing, "values": dict.fromkeys(names, 1)} for thing in things]
        lines = "".join(f"{thing} {name}=1\n" for thing in things for name in names)
        return [
            served.client.post("/api/updates", json=updates if len(updates) > 1 else updates[0]),
            served.client.post("/write", content="# not plain\n" + lines),
        ]

    monkeypatch.setattr(parsing, "MAX_PROPERTIES", 6)
    monkeypatch.setattr(parsing, "PIECE", 20)
    monkeypatch.setattr(parsing, "SMALL", 0)
    for answer in bodies("a", "abcdefgh") + bodies("ab", "abcd") + bodies("abcdefgh", "x"):
        assert answer.status_code == 400
        assert answer.json()["error"] == "a recorder holds 6 properties at most, and the request names 8"
    assert served.recorder.things() == []
    assert [answer.status_code for answer in bodies("ababab", "abc")] == [204, 204]


@pytest.mark.parametrize("note", ["", ',note="two\nlines x=1"'])
def test_a_body_parsed_in_pieces_is_still_one_write(served, monkeypatch, note):
    monkeypatch.setattr(parsing, "PIECE", 45)
    body = "# not plain\n" + "".join(f"m n={n}i{note * (n > 6)}\n" for n in range(20))
    refusal = served.client.post("/write", content=body + "oops")
    assert refusal.json() == {"error": f"line {body.count(chr(10)) + 1}: it has no fields"}
    served.client.post("/write", content=body)
    assert [(thing, values["n"]) for thing, _, values in recorded(served.recorder)] == [
        ("m", n) for n in range(20)
    ]


@pytest.mark.parametrize("zipped", [False, True])
def test_the_influxdb_client_writes(served, zipped):
    point = Point("boiler").tag("site", "north, 1").tag("line", "a").time(T0, WritePrecision.S)
    point.field("temp", 71.5).field("starts", 3).field("on", True).field("note", 'say "hi"')
    with InfluxDBClient(served.url, served.token, org="any", enable_gzip=zipped) as influx:
        assert influx.ping()
        influx.write_api(SYNCHRONOUS).write("any", record=point)
        with pytest.raises(ApiException) as refusal:
            influx.write_api(SYNCHRONOUS).write("any", record=["m x=1", "m x=oops"])
    assert (refusal.value.status, refusal.value.message[:21]) == (400, "line 2: the field 'x'")
    values = {"temp": 71.5, "starts": 3, "on": True, "note": 'say "hi"'}
    assert recorded(served.recorder) == [(r"boiler,line=a,site=north\,\ 1", T0 * 10**9, values)]


def test_a_client_of_influxdb_1_writes_with_the_token_as_its_password(served):
    answer = served.client.post(
        "/write?db=x&precision=ms", content=f"m x=1 {T0}000", auth=("any", served.token)
    )
    assert answer.status_code == 204
    assert recorded(served.recorder) == [("m", T0 * 10**9, {"x": 1.0})]
    assert "precision must be" in served.client.post("/write?precision=weeks", content="m x=1").text


@pytest.mark.parametrize("name", ["precison", "percision", "PRECISION", "amp;precision"])
def test_a_misspelt_precision_is_refused_rather_than_dating_values_to_1970(served, name):
    answer = served.client.post(f"/write?db=x&{name}=s", content=f"m x=1 {T0}")
    assert (answer.status_code, "did you mean 'precision'" in answer.text) == (400, True)
    others = "db=x&rp=x&consistency=one&org=x&orgID=x&bucket=x&accept_partial=false&no_sync=true&session=x"
    assert served.client.post(f"/write?{others}", content=f"m x=2 {T0 * 10**9}").status_code == 204
    assert recorded(served.recorder) == [("m", T0 * 10**9, {"x": 2.0})]


def test_gzip_may_have_several_members_but_not_be_cut_short(served):
    def post(body, encoding="gzip"):
        return served.client.post("/write", content=body, headers={"Content-Encoding": encoding}).status_code

    assert post(gzip.compress(b"cut x=1\n" * 100)[:-5]) == post(b"m x=1") == 400
    assert post(b"m x=1", "br") == 415
    assert post(gzip.compress(b"a x=1\n") + gzip.compress(b"b x=1\n")) == 204
    assert served.recorder.things() == ["a", "b"]


def test_an_idempotency_key_counts_once_for_each_token(tmp_path):
    with serving(tmp_path, {"tokens": [{"token": "other", "scope": "write"}]}) as served:

        def post(value, key, **headers):
            body = {"thing": "a", "values": {"x": value}}
            return served.client.post("/api/updates", json=body, headers={"Idempotency-Key": key} | headers)

        assert post("x" * (2 << 20), "k").status_code == 400  # and the key is not used up
        answers = [post(1, "k"), post(2, "k"), post(3, "l"), post(4, "k", **bearer("other"))]
        assert [answer.status_code for answer in answers] == [204] * 4
        assert [values["x"] for *_, values in recorded(served.recorder)] == [1, 3, 4]


def test_writes_are_answered_after_a_sync_that_they_share(served, monkeypatch):
    release, syncs, sync = threading.Event(), [], served.recorder.sync

    def slow_sync():
        syncs.append(release.wait(30))
        sync()

    monkeypatch.setattr(served.recorder, "sync", slow_sync)
    with ThreadPoolExecutor(20) as pool:
        answers = [pool.submit(served.client.post, "/api/updates", json=GOOD) for _ in range(20)]
        time.sleep(0.5)
        early = [answer for answer in answers if answer.done()]
        release.set()
    assert not early
    assert {answer.result().status_code for answer in answers} == {204}
    assert len(syncs) < 10


@pytest.mark.parametrize("name", ["y", ""], ids=["good", "one is bad"])
def test_small_writes_that_wait_together_are_each_recorded_once_or_refused_alone(served, name):
    def few(thing, name):
        return parsing.PointList(
            [line_protocol.Point(thing, {"x": 1}, 1), line_protocol.Point(thing, {name: "two"}, 2)]
        )

    async def together():
        writes = (
            few("a", "y"),
            parsing.PointList([line_protocol.Point("b", {"x": 1}, 3)]),
            few("c", name),
            few("d", "y"),
        )
        return await asyncio.gather(*map(served.service.committer.commit, writes), return_exceptions=True)

    assert [bool(error) for error in asyncio.run(together())] == [False, False, not name, False]
    whole = "acd" if name else "ad"
    assert recorded(served.recorder) == [
        *((thing, 1, {"x": 1}) for thing in whole),
        *((thing, 2, {"y": "two"}) for thing in whole),
        ("b", 3, {"x": 1}),
    ]


def test_a_disk_that_fails_gives_503_and_fails_the_health_check(served, monkeypatch):
    def full():
        raise StorageError("no space left")

    with monkeypatch.context() as patch:
        patch.setattr(served.recorder, "sync", full)
        answer = served.client.post("/api/updates", json=GOOD)
    assert (answer.status_code, answer.json()) == (503, {"error": "no space left"})
    assert served.client.get("/health").status_code == 503
    served.client.post("/api/updates", json=GOOD)
    assert served.client.get("/health").json() == {"status": "pass"}


def test_reads_and_digests_that_take_every_thread_do_not_stall_a_write(served, monkeypatch):
    release, store = threading.Event(), served.recorder.store
    monkeypatch.setattr(served.recorder, "scan", lambda *_, **__: release.wait(60) and [])
    monkeypatch.setattr(store, "digest_histories", lambda name: release.wait(60))
    call = {"jsonrpc": "2.0", "id": 1, "method": "digestHistories", "params": {"name": "d"}}
    with ThreadPoolExecutor(60) as pool:
        slow = [pool.submit(served.client.get, "/api/history") for _ in range(30)]
        slow += [pool.submit(served.client.post, "/rpc/history", json=call) for _ in range(30)]
        time.sleep(0.5)
        try:
            assert served.client.post("/api/updates", json=[GOOD], timeout=20).status_code == 204
            assert served.client.post("/write", content="m x=1", timeout=20).status_code == 204
            assert not any(each.done() for each in slow)
        finally:
            release.set()
