import pytest

from thinghistory.plugins.mqtt import session as mqtt_session
from thinghistory.plugins.mqtt.session import Session


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.json"


def tell(session, topics, payload, retained=False):
    for topic in topics:
        session.note(f"a/{topic}", payload, retained=retained)
    session.save()


def test_a_message_costs_a_few_bytes_however_many_topics_there_are(path):
    tell(Session(path), range(5000), b"1")
    before = path.read_bytes()
    tell(Session(path), [7], b"2")
    assert path.read_bytes().startswith(before)
    assert path.stat().st_size < len(before) + 100
    assert [Session(path).may_have_had("a/7", each) for each in (b"1", b"2", b"3")] == [True, True, False]


def test_the_file_does_not_grow_with_messages_or_restarts(path):
    for number in range(200):
        tell(Session(path), range(100), b"%d" % number, retained=True)
    assert path.stat().st_size < 100_000
    assert [Session(path).may_have_had("a/7", each) for each in (b"198", b"199")] == [False, True]


def test_topics_that_never_come_again_are_forgotten(path, monkeypatch):
    monkeypatch.setattr(mqtt_session, "TOPICS_KEPT", 10)
    session = Session(path)
    for number in range(300):
        tell(session, [number, "busy"], b"%d" % number, retained=True)
    for each in session, Session(path):
        assert each.may_have_had("a/busy", b"299")
        assert 9 <= sum(each.may_have_had(f"a/{number}", b"%d" % number) for number in range(300)) < 20


@pytest.mark.parametrize("tail", [b"\n", b'\n{"payloads":{"a/', b"\n" + bytes(40)])
def test_a_torn_end_costs_only_itself(path, tail):
    session = Session(path)
    session.subscribed(["a/#"])
    tell(session, [1], b"1")
    tell(session, [2], b"2")
    path.write_bytes(path.read_bytes() + tail)
    tell(Session(path), [3], b"3")
    session = Session(path)
    assert (session.topics, session.changed) == (["a/#"], False)
    assert all(session.may_have_had(f"a/{number}", b"%d" % number) for number in (1, 2, 3))
