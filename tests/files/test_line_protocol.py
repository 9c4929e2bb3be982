import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.helpers import typed, updates
from thinghistory.core.errors import InvalidValueError
from thinghistory.formats.influx.line_protocol import few_points, parse


def test_every_type_comes_back_exactly():
    line = b'm f=1.5,e=-1e3,w=2,i=-9223372036854775808i,u=18446744073709551615u,t=T,n=false,s="a b",z="" 5'
    values = {"f": 1.5, "e": -1000.0, "w": 2.0, "i": -(2**63), "u": 2**64 - 1, "t": True, "n": False}
    assert typed(updates(parse(line))) == typed([("m", 5, values | {"s": "a b", "z": ""})])


@pytest.mark.parametrize(
    ("line", "thing", "values"),
    [
        ("m,b=2,a=1 v=1 7", "m,a=1,b=2", {"v": 1}),
        ("m,a-b=2,a=1 v=1 7", "m,a=1,a-b=2", {"v": 1}),
        (r"my\ m,z=a\,b,k\ 1=x\=y a\ b\,c\=d=1 7", r"my\ m,k\ 1=x\=y,z=a\,b", {"a b,c=d": 1}),
        (r'm,t="x" s="a \"b\", c=1 \\",p="C:\dir" 7', 'm,t="x"', {"s": 'a "b", c=1 \\', "p": "C:\\dir"}),
        ('m s="two\n# lines 5",v=2 7', "m", {"s": "two\n# lines 5", "v": 2}),
        ("\ufeff# note\r\n\r\n  größe,ort=Köln   é=1   7  \r\n", "größe,ort=Köln", {"é": 1}),
        ("m v=1,v=2 7", "m", {"v": 2}),
    ],
)
def test_spellings(line, thing, values):
    assert updates(parse(line.encode())) == [(thing, 7, values)]


@pytest.mark.parametrize(
    ("precision", "stamp", "ns"),
    [("s", 2, 2 * 10**9), ("ms", -2, -2 * 10**6), ("u", 2, 2000), ("h", 1, 3600 * 10**9)]
    + [(None, 17 * 10**zeros, 17 * 10**17) for zeros in (8, 11, 14, 17)],
)
def test_precision(precision, stamp, ns):
    assert updates(parse(f"m v=1 {stamp}".encode(), precision))[0][1] == ns


def test_a_point_with_no_timestamp_gets_now():
    assert [time for _, time, _ in updates(parse(b"m v=1\nm v=-2 3\nm v=-1e-5", now_ns=9))] == [9, 3, 9]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"m", "no fields"),
        (b",a=1 v=1 1", "measurement"),
        (b"m,a v=1 1", "tag is not key=value"),
        (b"m 12", "field is not key=value"),
        (b"m v=1,w=high 1", "'w' has the value 'high'"),
        (b"m v=NaN 1", "'v' has the value 'NaN'"),
        (b'm v="open 1', "double quotes"),
        (b"m v=1 1.5", "timestamp '1.5'"),
        (b"m v=1", "no timestamp"),
        (b"m v=1 99999999999", "out of range with precision s"),
        (b"m w=1,v=9223372036854775808i 1", "'v' is out of range"),
        (b"m v=1e999 1", "'v' is out of range"),
        (b"m v=\xff 1", "UTF-8"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(InvalidValueError, match=f"line 4: .*{cause}"):
        parse(b'm s="a\nb" 1\n\n' + line + b"\nm v=1 2\n", "s")


def test_bad_lines_can_be_left_out():
    bad = []
    data = b"m v=1 1\nnonsense\nm v=2\nm w=1,v=1e999 3\nm v=4 4"
    tables = parse(data, on_bad_lines=lambda lines, _: bad.extend(lines))
    assert (updates(tables), bad) == ([("m", 1, {"v": 1}), ("m", 4, {"v": 4})], [2, 3, 4])


def test_lines_that_share_no_field_make_no_huge_table():
    tables = parse("".join(f"m f{n}={n} {n}\n" for n in range(3000)).encode())
    assert sum(len(rows.times) * len(rows.columns) for rows in tables) < 3000 * 300
    assert updates(tables) == [("m", n, {f"f{n}": n}) for n in range(3000)]


names = st.text('ab ,="é', min_size=1, max_size=3)
values = (
    st.floats(allow_nan=False, allow_infinity=False)
    | st.integers(-(2**63), 2**64 - 1)
    | st.booleans()
    | st.text('a1 ,="\\\n#', max_size=6)
)
points = st.tuples(
    names, st.integers(-(10**18), 10**18), st.dictionaries(names, values, min_size=1, max_size=3)
)


def by_thing(points):
    return sorted(points, key=lambda point: point[0])


def escaped(name):
    return re.sub("([ ,=])", r"\\\1", name)


def written(value):
    if isinstance(value, str):
        return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"{value}{'i' if value < 0 else 'u'}" if type(value) is int else repr(value)


@settings(max_examples=150)
@given(st.lists(points, max_size=6))
def test_what_is_written_is_read(points):
    expected = [(f"m,k={escaped(tag)}", time, fields) for tag, time, fields in points]
    text = "\n".join(
        f"{thing} {','.join(f'{escaped(name)}={written(value)}' for name, value in fields.items())} {time}"
        for thing, time, fields in expected
    )
    assert typed(by_thing(updates(parse(text.encode())))) == typed(by_thing(expected))


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["m v=1", " 1", *'m ,="\\\n#i-.\r\t', "v=", "é"]), max_size=12))
def test_any_text_is_read_or_refused_by_line(pieces):
    data = "".join(pieces).encode()
    bad = []
    tables = parse(data, now_ns=0, on_bad_lines=lambda lines, _: bad.extend(lines))
    lines = [line for line in data.split(b"\n") if line.strip() and not line.strip().startswith(b"#")]
    if b'"' not in data:
        assert len(updates(tables)) + len(bad) == len(lines)
    assert all(1 <= line <= data.count(b"\n") + 1 for line in bad)


@settings(max_examples=100)
@given(
    st.lists(
        st.sampled_from(["m v=1", "m,a=1 v=t,w=2i", " 1", " -5", "\n", "\n", " ", ",w=1e999", "é"]),
        max_size=8,
    )
)
def test_tidy_text_means_the_same_as_with_a_comment(pieces):
    def outcome(text):
        bad = []
        tables = parse(
            text.encode(), now_ns=0, first_line=3, on_bad_lines=lambda lines, why: bad.append((*lines, why))
        )
        return typed(updates(tables)), bad

    assert outcome("".join(pieces)) == outcome("".join(pieces) + "\n# end")


CELLS = st.sampled_from(
    ["t", "FALSE", "-0", "+1.", ".5E3", "1e999", "9e99", "007i", "-0i", "5u", f"{2**63}i", "-1u", "x", "0"]
) | st.sampled_from(['""', '"t"', '"a,b=1 5"', r'"\""', '"\n"'])
FIELDS = st.tuples(st.sampled_from(["a", "b", "é", '"', r"\="]), CELLS | st.floats().map(repr)).map("=".join)
LINES = st.tuples(
    st.sampled_from(["m", "m", "m,z=1,a=2", "m=1", "#m", "\tm", "\ufeffm", r"m\ n"]),
    st.lists(FIELDS, min_size=1, max_size=2).map(",".join),
    st.sampled_from(["", "", " 0", " -5", "  5", " 1714557600", f" {2**63}"]),
    st.sampled_from(["\n", "\r\n"]),
).map("{0[0]} {0[1]}{0[2]}{0[3]}".format)


@settings(max_examples=400)
@given(st.lists(LINES, min_size=1, max_size=2), st.sampled_from(["ns", "s", "h"]))
def test_few_points_are_what_the_columns_give(lines, precision):
    data = "".join(lines).encode()
    if points := few_points(data, precision):
        expected = [(thing, 7 if at_ns is None else at_ns, values) for thing, values, at_ns in points]
        found = updates(parse(data, precision, now_ns=7))
        assert typed(by_thing(found)) == typed(by_thing(expected))


def test_what_devices_usually_write_is_few_points():
    data = 'air,room=living\\ room temp=-1.5e1,n=3i,on=true,état="ok, fine" 5\r\nm v=0\n'.encode()
    assert few_points(data, "s") == [
        ("air,room=living\\ room", {"temp": -15.0, "n": 3, "on": True, "état": "ok, fine"}, 5 * 10**9),
        ("m", {"v": 0.0}, None),
    ]
