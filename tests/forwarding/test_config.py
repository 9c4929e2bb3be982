from datetime import timedelta

import pytest

from tests.forwarding.helpers import config
from thinghistory import HistoryParameters, ThingHistoryError
from thinghistory.forwarding import Forwarder, ForwardingConfig

LEAST = {"name": "cloud", "entity-id": 22, "data-type": "json"}
URL = {"listener-url": "http://127.0.0.1:1/"}


def load(*aggregators, **top):
    return ForwardingConfig.from_mapping({"aggregators": list(aggregators)} | top)


def test_defaults():
    [loaded] = load(LEAST).aggregators
    assert (loaded.completion_size, loaded.completion_timeout, loaded.active) == (200, 10_000, True)


@pytest.mark.parametrize("given", [5000, "5000", "5s", timedelta(seconds=5)])
def test_a_bare_time_is_milliseconds(given):
    assert config(completion_timeout=given).completion_timeout == 5000


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": None}, r"aggregators\[0\] needs 'name'"),
        ({"entity-id": "abc"}, r"aggregators\[0\].entity-id must be a whole number"),
        ({"data-type": "JSON"}, "data-type must be one of record, xml, json"),
        ({"entity-type": "JobConfig"}, "entity-type must be one of jobconfig"),
        ({"completion-size": 0}, "completion-size must be at least 1"),
        ({"completion-timeout": -1}, "completion-timeout must be at least 0"),
        ({"completion_size": 5}, "did you mean 'completion-size'"),
        ({"active": "no way"}, "active must be true or false"),
        ({"listener-url": "ftp://user:hunter2@127.0.0.1"}, "listener-url must be a URL"),
        ({"listener-url": None}, "listener-url must be a URL"),
        ({"listener-headers": "Authorization: hunter2"}, "must map the names"),
        (URL | {"listener-headers": {"X-Key": "hunter2\r\nX-More: 1"}}, "X-Key must be one line"),
        (URL | {"listener-headers": {"X-Key hunter2": None}}, "a name that HTTP does not allow"),
        (URL | {"listener-headers": {"Idempotency-Key": "hunter2"}}, "differs for each batch"),
        ({"listener-headers": {"X-Key": "hunter2"}}, "no listener-url"),
    ],
)
def test_a_wrong_key_is_named_and_no_secret_is(change, cause):
    with pytest.raises(ThingHistoryError, match=cause) as caught:
        load(LEAST | change)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("key", ["name", "entity-id", "source"])
def test_two_aggregators_share_nothing(key):
    first = LEAST | {"source": "a"}
    second = LEAST | {"name": "other", "entity-id": 23, "source": "b", key: first[key]}
    with pytest.raises(ValueError, match=f"2 aggregators have the {key}"):
        load(first, second)


def test_the_playback_target_is_an_aggregator():
    with pytest.raises(ValueError, match="did you mean 'cloud'"):
        load(LEAST, **{"playback-target": "clod"})


def test_repr_has_no_secret():
    secrets = {"listener-url": "http://a:hunter2@127.0.0.1:1/", "listener-headers": {"X-Key": "hunter2"}}
    assert "hunter2" not in repr(load(LEAST | secrets, **{"listener-base-url": "http://127.0.0.1:1/hunter2"}))


def test_a_source_is_a_consumer_that_can_be_polled(recorder):
    recorder.register("*", HistoryParameters(maintain_history_store=True), token="mirror")
    for token, cause in ("nobody", "no consumer has that token"), ("mirror", "gives its entries to a store"):
        with pytest.raises(ValueError, match=cause):
            Forwarder(recorder, [config(source=token)])


def test_without_aggregators_nothing_is_made(recorder):
    with Forwarder(recorder, {}) as forwarder:
        assert forwarder.status() == []
    assert not (recorder.directory / "queues").exists()
