import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinghistory import InvalidValueError
from thinghistory.forwarding.messages import Batch, checked, from_json

NOTE = "<note>Grüße</note>"


@pytest.mark.parametrize(
    ("data_type", "message", "expected"),
    [
        ("record", b'"a","b"\r\n', '"a","b"'),
        ("record", "ä;1".encode("utf-8-sig"), "ä;1"),
        ("record", "ä;1\r\n".encode("utf-16"), "ä;1"),
        ("record", " padded ", " padded "),
        ("json", b'\xef\xbb\xbf {"n": 123456789012345678901234, "x": 1.10}\n', None),
        ("json", {"t": float("nan"), "b": b"\0"}, '{"t":null,"b":"AA=="}'),
        ("xml", f'<?xml version="1.0" encoding="UTF-8"?>\n{NOTE}\n'.encode("utf-8-sig"), NOTE),
        ("xml", f'<?xml version="1.0" encoding="ISO-8859-1"?>{NOTE}'.encode("latin-1"), NOTE),
        ("xml", f'<?xml version="1.0" encoding="UTF-16"?>{NOTE}'.encode("utf-16"), NOTE),
        ("xml", f'<?xml version="1.0" encoding="UTF-16"?>{NOTE}'.encode(), NOTE),
        ("xml", "<a><![CDATA[<!DOCTYPE a>]]></a>", "<a><![CDATA[<!DOCTYPE a>]]></a>"),
    ],
)
def test_a_message_keeps_its_text(data_type, message, expected):
    assert checked(message, data_type).decode() == (expected or message.decode("utf-8-sig").strip())


@pytest.mark.parametrize(
    ("data_type", "message", "cause"),
    [
        ("record", b"\r\n", "empty"),
        ("record", b"\xef\xbb\xbf", "empty"),
        ("record", "\ufeff", "empty"),
        ("record", b"caf\xe9", "can't decode"),
        ("record", "\ud800", "surrogates"),
        pytest.param("record", "ä" * 600_000, "larger than 1 MiB", id="large"),
        ("json", "1, 2", "not valid"),
        ("json", '{"a": NaN}', "not valid"),
        pytest.param("json", "[" * 100_000, "not valid", id="deep"),
        ("xml", "<a>", "no element found"),
        ("xml", "<a/></items><items><a/>", "not well-formed"),
        ("xml", "<x:a/>", "unbound prefix"),
        ("xml", "<a>&nbsp;</a>", "undefined entity"),
        ("xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DTD"),
        ("xml", '<?xml version="1.0"?><?xml version="1.0"?><a/>', "declaration"),
        ("xml", b'<?xml version="1.0" encoding="nonsense"?><a/>', "unknown encoding"),
    ],
)
def test_a_message_that_would_spoil_its_batch_is_refused(data_type, message, cause):
    with pytest.raises(InvalidValueError, match=cause):
        checked(message, data_type)


@given(st.lists(st.text() | st.just("\uffff]]>\0"), min_size=1))
def test_entries_go_into_xml_as_json(texts):
    lines = [json.dumps(text, ensure_ascii=False).encode() for text in texts]
    items = ElementTree.fromstring(Batch.of(from_json(lines, "xml"), "xml", "").body)
    assert [json.loads(item.text) for item in items] == texts


def test_a_key_depends_on_place_and_content():
    keys = {Batch.of([message], "json", place).key for message in (b"1", b"2") for place in "aab"}
    assert len(keys) == 4


@pytest.mark.parametrize("record", [b"7\0", b"A\0BC", b"A\0\0\0"])
def test_a_record_with_a_nul_is_not_taken_for_utf_16(record):
    assert checked(record, "record") == record
    assert checked(record.decode().encode("utf-16"), "record") == record
