from datetime import timedelta

import pytest

from thinghistory import InvalidValueError, Recorder, ThingHistoryError
from thinghistory.server.config.config import Config
from thinghistory.server.service import Service

CONSUMER = """\
consumers:
  - token: minutes  # für die Wolke
    things: "plant/*"
    parameters: {sampling_window: 1m, compute: [avg, n], timezone: +10:00}
"""
MQTT = "plugins:\n  - use: mqtt\n    url: mqtt://127.0.0.1\n    topics: a/#\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "config.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Config.from_file(path)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_as_editors_save_it(load, encoding, line_end):
    [consumer] = load(CONSUMER.replace("\n", line_end).encode(encoding)).consumers
    assert (consumer.token, consumer.things, consumer.parameters.timezone) == (
        "minutes",
        ("plant/*",),
        "UTC+10:00",
    )


def test_an_empty_file_and_empty_sections_are_the_defaults(load):
    for text in "", "# nothing yet\n", "consumers:\nplugins:\ntokens:\ntls:\n":
        config = load(text)
        assert (config.host, config.port, config.consumers, config.tls) == ("127.0.0.1", 8420, [], None)


def test_variables_are_values_and_never_structure(load, monkeypatch):
    for name, value in {"PORT": "9000", "PIN": "0123", "NODE": "a: [b] # c"}.items():
        monkeypatch.setenv(name, value)
    config = load(
        "# ${UNSET}\nport: ${PORT}\nnode: ${NODE} $${KEPT}\n"
        "tokens:\n  - {token: 0777, scope: read}\n  - token: ${PIN}\n    account-id: ${PORT}\n"
    )
    assert (config.port, config.node) == (9000, "a: [b] # c ${KEPT}")
    assert {secret: grant.account_id for secret, grant in config.tokens.items()} == {
        "0777": None,
        "0123": "9000",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("consumer: []", "the config has no key 'consumer': did you mean 'consumers'?"),
        ("- hunter22", "the config must be a mapping, not a list"),
        ("tokens: hunter22", "tokens must be a list, not text"),
        ("tokens: [hunter22]", "tokens[0] must be a mapping, not text"),
        ("tokens: [{token: hunter22}]", "tokens[0].scope is required"),
        ("tokens: [{token: hunter22, scope: all}]", "tokens[0].scope must be one of read, consume"),
        ("tokens: [{token: hunter22 x, scope: read}]", "tokens[0].token must be ASCII"),
        ("tokens:\n  - token: *hunter22", "line 2: it is not valid YAML"),
        ("tokens:\n  - token: hunter22: x", "line 2: it is not valid YAML"),
        ("consumers:\n\t- token: a", "Indent with spaces"),
        ("node: !!python/name:os.getcwd", "not valid YAML"),
        *(
            (f"\nport: !!{kind} {text}", f"line 2: it is not valid YAML: this is no valid {kind}")
            for kind in ("int", "float", "bool")
            for text in ("hunter22", "''")
        ),
        ("2024-02-30: 1", "line 1: it is not valid YAML: this is no valid timestamp"),
        ("!!timestamp hunter22: 1", "this is no valid timestamp"),
        ("2024-02-03: 1", "2024"),
        ("port: !!int [1]", "not valid YAML"),
        ("node: ${THINGHISTORY_UNSET}", "node needs the environment variable THINGHISTORY_UNSET"),
        ("port: 70000", "port must be at most 65,535"),
        ("port: " + "[" * 5000, "nested too deeply"),
        ("tls: {certificate: none.pem, key: none.key}", "tls: none.pem and none.key cannot be used"),
        ("digests: [{name: d}]", "digests[0]: "),
        (CONSUMER * 2, "line 5: consumers is given twice"),
        (
            CONSUMER.replace("things", "thing"),
            "consumers[0] has no key 'thing': did you mean 'things'?",
        ),
        (
            CONSUMER.replace("_window", "_widow"),
            "consumers[0].parameters: HistoryParameters has no field 'sampling_widow'",
        ),
        (CONSUMER.replace("1m", "soon"), "consumers[0].parameters: sampling_window must be a duration"),
        (CONSUMER + CONSUMER[10:], "consumers[1].token: another consumer"),
        (
            "plugins: [{use: mqqt}]",
            "plugins[0].use: no plug-in named 'mqqt' is installed: did you mean 'mqtt'?",
        ),
        ("plugins: [{use: system}, {use: system}]", "give this one a name"),
        ("plugins: [{use: system, interval: 0}]", "plugins[0].interval must be longer"),
        (MQTT.replace("topics", "topic"), "plugins[0] has no key 'topic': did you mean 'topics'?"),
        (MQTT.replace("a/#", "a#"), "is no topic filter"),
        (MQTT.replace("mqtt://", "tcp://me:hunter22@"), "plugins[0].url must be mqtt://"),
        (MQTT + "    timezone: Europe/Berln", "plugins[0].timezone: unknown timezone"),
        ("aggregators: [{name: a, entity-id: 1, data-type: json, completion-sise: 1}]", "'completion-size'"),
    ],
    ids=lambda text: text[:40],
)
def test_a_wrong_config_names_the_key_and_the_cause_but_no_secret(load, text, cause):
    with pytest.raises(ThingHistoryError) as refusal:
        Service(None, load(text)).close()
    assert cause in str(refusal.value)
    assert "hunter22" not in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidValueError, match=r"none\.yml: it cannot be read: No such file"):
        Config.from_file(tmp_path / "none.yml")


def test_editing_a_consumer_keeps_its_entries_and_a_wrong_edit_changes_nothing(load, tmp_path):
    with Service(tmp_path / "data", load(CONSUMER)) as service:
        service.recorder.thing("plant/a").set("x", 1.0, at=0.0)
        service.recorder.close_windows()
    with Service(tmp_path / "data", load(CONSUMER.replace("sampling_window: 1m", "sampling-window: 5m"))):
        pass
    with pytest.raises(InvalidValueError):
        Service(tmp_path / "data", load(CONSUMER + "plugins: [{use: mqtt}]"))
    with Recorder(tmp_path / "data") as recorder:
        consumer = recorder.consumer("minutes")
        assert consumer.parameters.sampling_window == timedelta(minutes=5)
        assert consumer.get_thing_history()[0].values["x.N"] == 1


@pytest.mark.parametrize(("source", "cause"), [("minuets", "no consumer has"), ("kept", "to a store")])
def test_a_start_with_a_wrong_source_edits_no_consumer(load, tmp_path, source, cause):
    Service(tmp_path / "data", load(CONSUMER)).close()
    edited = CONSUMER.replace("1m", "5m")
    edited += "  - {token: kept, things: a, parameters: {maintain_history_store: true}}\n"
    edited += f"aggregators: [{{name: a, entity-id: 1, data-type: json, source: {source}}}]"
    with pytest.raises(InvalidValueError, match=cause):
        Service(tmp_path / "data", load(edited))
    with Recorder(tmp_path / "data") as recorder:
        assert [each.parameters.sampling_window for each in recorder.consumers()] == [timedelta(minutes=1)]


def test_a_leading_zero_makes_no_octal_number(load):
    config = load(
        CONSUMER.replace("+10:00", "+0530")
        + "aggregators: [{name: a, entity-id: 022, account-id: 008, data-type: json, active: no}]\n"
        + "tokens: [{token: t, account-id: 008}]\nhistory-limit: 2_000_000\n"
    )
    [aggregator] = config.forwarding.aggregators
    assert (aggregator.entity_id, aggregator.active, config.history_limit) == (22, False, 2_000_000)
    assert config.tokens["t"].reaches(aggregator.account_id)
    assert config.consumers[0].parameters.timezone == "UTC+05:30"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((each, each) for each in ["ON", "off", "no", "0123", "0x00158d0001", "12e4567"]),
        ("True", True),
        ("1e3", 1000.0),
        ("'1e3'", "1e3"),
        ("-0", 0),
        ("0.5", 0.5),
        ("${LIMIT}", 2.5),
    ],
)
def test_a_filter_compares_with_what_is_written(load, monkeypatch, written, meant):
    monkeypatch.setenv("LIMIT", "2.5")
    [digest] = load(f"digests:\n  - filter:\n      key: labela\n      EQ: {written}\n").digests
    assert repr(digest["filter"]["EQ"]) == repr(meant)
