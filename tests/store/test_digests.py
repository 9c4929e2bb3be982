import json
import math

import pytest

from tests.store.helpers import T0, column, rows
from thinghistory.store.digests.rows import DigestRows

ENQUIRIES = json.loads("""
{ "name": "exampledigest", "filter": { "key": "labela", "EQ": "Customer Enquiry" }, "columns": [
  { "name": "businesskey", "type": "varchar", "size": 50, "operation": "label", "key": "labelb",
    "index": "businesskey_index" },
  { "name": "started", "type": "datetime", "operation": "firsttimestamp" },
  { "name": "first_response_time", "type": "datetime", "eventFilter": { "key": "event", "EQ": "Mail Sent" },
    "operation": "firsttimestamp" },
  { "name": "all_descriptions", "type": "table", "operation": "all", "columns": [
    { "name": "eventdescription", "type": "varchar", "size": 250, "operation": "value",
      "key": "description" },
    { "name": "eventtime", "type": "datetime", "operation": "timestamp" }] },
  { "name": "involved_users", "type": "table", "operation": "distinct", "columns": [
    { "name": "involveduser", "type": "varchar", "size": 250, "operation": "value", "key": "userId" }] }] }
""")
BINS = json.loads("""
{ "name": "my_digest", "filter": { "key": "labela", "EQ": "bin" }, "columns": [
  { "name": "first_bin_location", "type": "point", "operation": "firstvalue", "key": "binLocation" },
  { "name": "last_bin_location", "type": "point", "operation": "lastvalue", "key": "binLocation" } ] }
""")


def digest(store, *columns, **more):
    """Registers the digest `d`, runs it, and gives the result."""
    store.register_digest({"name": "d", "columns": list(columns), **more})
    return store.digest_histories("d")


def test_the_enquiry_example(store):
    tables = ["dh_exampledigest", "dh_exampledigest_all_descriptions", "dh_exampledigest_involved_users"]
    assert store.register_digest(ENQUIRIES) == {
        "digest_registered": "exampledigest",
        "created_tables": tables,
        "created_views": [f"{table}_vw" for table in tables],
    }
    steps = [("Received", "form"), ("Mail Sent", "desk"), ("Mail Sent", "desk")]
    for minute, (event, user) in enumerate(steps):
        body = {"event": event, "description": f"Step {minute}", "userId": user}
        history = store.log(["Customer Enquiry", "E-1"], body, at=T0 + 60 * minute)
    store.log(["Complaint", "C-1"], {"event": "Received"})
    assert rows(store, "dh_exampledigest_vw") == []

    assert store.digest_histories("exampledigest") == {
        "allEventsProcessed": True,
        "totalNewRowsCount": 1 + 3 + 2,
        "totalValueCount": 3 + 6 + 2,
        "rejected": [],
    }
    (row,) = store.query("SELECT * FROM dh_exampledigest_vw")
    assert list(row) == ["PublicID", "businesskey", "started", "first_response_time"]
    assert rows(store, "dh_exampledigest_vw") == [('"E-1"', "2024-05-01 10:00:00", "2024-05-01 10:01:00")]
    assert rows(store, "dh_exampledigest_all_descriptions_vw") == [
        (f'"Step {minute}"', f"2024-05-01 10:0{minute}:00") for minute in range(3)
    ]
    assert rows(store, "dh_exampledigest_involved_users_vw") == [('"desk"',), ('"form"',)]
    for table in tables:
        assert store.query(f'SELECT DISTINCT "PublicID" FROM {table}_vw') == [{"PublicID": history}]
    again = store.digest_histories("exampledigest")
    assert (again["totalNewRowsCount"], again["totalValueCount"]) == (0, 0)


def test_the_geographic_example(store):
    assert store.register_digest(BINS)["created_views"] == ["dh_my_digest_vw"]
    store.log(["bin", 1], {"binLocation": {"type": "Point", "coordinates": [-4.1, 50.4]}})
    feature = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [-4, 51.5]}}
    store.log(["bin", 1], {"binLocation": feature})
    store.digest_histories("my_digest")
    (row,) = store.query("SELECT * FROM dh_my_digest_vw")
    assert json.loads(row["first_bin_location"]) == {"type": "Point", "coordinates": [-4.1, 50.4]}
    assert (row["first_bin_location_lon"], row["first_bin_location_lat"]) == (-4.1, 50.4)
    assert (row["last_bin_location_lon"], row["last_bin_location_lat"]) == (-4, 51.5)


FITS = [
    ({"type": "varchar", "size": 9}, 'Grü"ße', '"Grü\\"ße"'),
    ({"type": "varchar", "size": 20}, {"b": [1, True], "a": 2}, '{"a":2,"b":[1,true]}'),
    ({"type": "varchar", "size": 4}, "abc", ...),
    ({"type": "varchar", "directive": "string_value"}, "Straße 5" + "x" * 200, "STRASSE 5" + "X" * 118),
    ({"type": "text"}, "a\0b", "a␀b"),
    ({"type": "text"}, 2**64 - 1, str(2**64 - 1)),
    ({"type": "text"}, None, None),
    ({"type": "text", "index": "long"}, "é" * 2000, ...),
    ({"type": "int"}, 2**63 - 1, 2**63 - 1),
    ({"type": "int"}, 3.0, 3),
    ({"type": "int"}, 2**63, ...),
    ({"type": "int"}, 2.5, ...),
    ({"type": "int"}, "7", ...),
    ({"type": "float"}, 0.1 + 0.2, 0.1 + 0.2),
    ({"type": "float"}, -1.5e300, -1.5e300),
    ({"type": "float"}, 2**53 + 1, ...),
    ({"type": "float"}, math.nan, ...),
    ({"type": "boolean"}, False, 0),
    ({"type": "boolean"}, 1, ...),
    ({"type": "datetime"}, "2024-05-01T12:00:00.25+02:00", "2024-05-01 10:00:00.250000"),
    ({"type": "datetime"}, "2024-05-01", "2024-05-01 00:00:00"),
    ({"type": "datetime"}, T0 * 1000, "2024-05-01 10:00:00"),
    ({"type": "datetime"}, 1e300, ...),
    ({"type": "datetime"}, "", ...),
    ({"type": "datetime", "directive": "empty_string_as_null"}, "", None),
]


def test_a_value_fits_its_column_or_is_rejected(store):
    history = store.log(["a"], {f"k{i}": value for i, (_, value, _) in enumerate(FITS)})
    kinds = [{"name": f"c{i}", "key": f"k{i}", **kind} for i, (kind, _, _) in enumerate(FITS)]
    result = digest(
        store,
        *(kind | {"operation": "lastvalue"} for kind in kinds),
        column("each_one", "table", "all", columns=[kind | {"operation": "value"} for kind in kinds]),
    )
    wanted = [tuple(None if stored is ... else stored for _, _, stored in FITS)]
    assert rows(store, "dh_d_vw") == rows(store, "dh_d_each_one_vw") == wanted
    unfit = [f"c{i}" for i, (_, _, stored) in enumerate(FITS) if stored is ...]
    assert [each["column"] for each in result["rejected"]] == unfit + [f"each_one.{name}" for name in unfit]
    assert result["rejected"][0] == {
        "history": history,
        "column": "c2",
        "value": "abc",
        "reason": "the value has 5 characters as JSON, and the column's size is 4",
    }
    store.log(["a"], {})
    assert store.digest_histories("d")["rejected"] == []


def test_labels_and_seals(store):
    store.log(["Tank", 7], {"alarm": True})
    store.log(["Vat"], {})
    digest(
        store,
        column("plain", "varchar", "label", "labela", size=10),
        column("bare", "varchar", "label", "labela", directive="string_value"),
        column("number", "int", "label", "labelb"),
        column("alarmed", "text", "label", "labela", eventFilter={"key": "alarm"}),
        column("sealed", "boolean", "issealed"),
    )
    store.seal(["Vat"])
    store.digest_histories("d")
    assert rows(store, "dh_d_vw") == [('"Tank"', "Tank", 7, "Tank", 0), ('"Vat"', "Vat", None, None, 1)]


def test_operations_over_numbers(store):
    for value in (4, "offline", None, math.nan, 2.5, True, [9]):
        store.log(["mixed"], {"x": value})
    store.log(["none"], {"x": "offline"})
    digest(
        store, *(column(f"x_{name}", "float", f"{name}value", "x") for name in ("min", "max", "sum", "avg"))
    )
    assert rows(store, "dh_d_vw") == [(1.0, 4.0, 7.5, 2.5), (None, None, None, None)]


def test_an_average_of_averages_is_weighted(store):
    store.log(["a"], {"x.Avg": 10.0, "x.N": 1, "y.Avg": 1.0})
    digest(store, column("x", "float", "avgvalue", "x.Avg"), column("y", "float", "avgvalue", "y.Avg"))
    store.log(["a"], {"x.Avg": 20.0, "x.N": 3, "y.Avg": 2.0})
    store.log(["a"], {"x.N": 50})
    store.digest_histories("d")
    assert rows(store, "dh_d_vw") == [(17.5, 1.5)]


def test_sums_are_exact_or_rejected(store):
    for label, numbers in {"exact": [2**60, 1], "over": [2**63 - 1] * 3, "vast": [1.5e308] * 2}.items():
        for number in numbers:
            store.log([label], {"x": number})
    result = digest(
        store, column("label", "text", "label", "labela"), column("total", "int", "sumvalue", "x")
    )
    assert rows(store, "dh_d_vw") == [("exact", 2**60 + 1), ("over", None), ("vast", None)]
    assert len(result["rejected"]) == 2


def test_the_event_filter_starts_the_digest_and_a_late_start_moves_it(store):
    for second, step in enumerate(["fill", "heat", "start", "stir"]):
        store.log(["a"], {"step": step}, at=T0 + second)
    store.log(["never"], {"step": "fill"})
    steps = column("steps", "table", "distinct", columns=[column("step", "text", "value", "step")])
    digest(store, column("n", "int", "countevents"), steps, eventFilter={"key": "step", "EQ": "start"})
    assert (rows(store, "dh_d_vw"), rows(store, "dh_d_steps_vw")) == ([(2,)], [("start",), ("stir",)])
    store.log(["a"], {"step": "start"}, at=T0 + 0.5)
    store.digest_histories("d")
    assert rows(store, "dh_d_vw") == [(4,)]
    assert rows(store, "dh_d_steps_vw") == [("heat",), ("start",), ("stir",)]


def test_batchsize_counts_the_digests_own_events(store):
    for n in range(12):
        store.log(["mine" if n % 3 == 0 else "other"], {})
    definition = {"filter": {"key": "labela", "EQ": "mine"}, "columns": [column("n", "int", "countevents")]}
    store.register_digest({"name": "d", **definition})
    assert not store.digest_histories("d", batchsize=2)["allEventsProcessed"]
    assert rows(store, "dh_d_vw") == [(2,)]
    assert store.digest_histories("d", batchsize=2)["allEventsProcessed"]
    assert rows(store, "dh_d_vw") == [(4,)]


def test_a_digest_outlives_its_events_but_not_its_history(store, clock):
    store.log(["a"], {"x": 1}, expires_after=10)
    each = column("xs", "table", "all", columns=[column("x", "int", "value", "x")])
    digest(store, column("total", "int", "sumvalue", "x"), each)
    store.log(["a"], {"x": 10}, expires_after=10)
    store.log(["a"], {"x": 100})
    clock.seconds += 10
    store.digest_histories("d")
    assert (rows(store, "dh_d_vw"), rows(store, "dh_d_xs_vw")) == ([(101,)], [(1,), (100,)])
    store.delete_histories({"key": "id"})
    assert rows(store, "dh_d") == rows(store, "dh_d_xs") == []


def test_a_run_that_fails_changes_nothing(store, monkeypatch):

    store.register_digest(ENQUIRIES)
    store.log(["Customer Enquiry", "E-1"], {"userId": "desk"})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(DigestRows, "write_children", lambda *_: 1 / 0)
        store.digest_histories("exampledigest")
    assert rows(store, "dh_exampledigest_vw") == []
    assert store.get_digest("exampledigest")["finished"] is None
    assert store.digest_histories("exampledigest")["totalNewRowsCount"] == 3


def test_due_digests_run_at_their_frequency(store, clock):
    count = [column("n", "int", "countevents")]
    store.register_digest({"name": "often", "frequency": 60, "columns": count})
    store.register_digest({"name": "paused", "frequency": 60, "enabled": False, "columns": count})
    store.register_digest({"name": "by_hand", "columns": count})
    assert list(store.run_due_digests()) == ["often"]
    clock.seconds += 59
    assert (store.run_due_digests(), store.next_digest_due()) == ({}, 1)
    clock.seconds += 1
    store.update_digest("paused", enabled=True)
    assert list(store.run_due_digests()) == ["often", "paused"]
    assert store.get_digest("often")["started"] == clock.seconds * 1000


@pytest.mark.parametrize(("word", "test"), [("OR", "EQ"), ("AND", "NEQ")])
def test_filters_of_the_greatest_length(store, word, test):
    long = {word: [{"key": "x.Avg", test: n} for n in range(498)]}
    last = column("x", "int", "lastvalue", "x.Avg", eventFilter=long)
    store.register_digest({"name": "d", "eventFilter": long, "columns": [last]})
    store.log(["a"], {"x.Avg": 497})
    store.log(["b"], {"x.Avg": 498})
    store.catch_up_digest("d")
    assert rows(store, "dh_d_vw") == [(497 if word == "OR" else 498,)]
    assert store.count_histories({"EVENTEXISTSWHERE": long}) == 1


def test_a_name_that_postgresql_gives_to_primary_keys(store):
    child = column("pkey", "table", "all", columns=[column("x", "int", "value", "x")])
    store.register_digest({"name": "d", "columns": [child]})
    store.log(["a"], {"x": 1})
    store.catch_up_digest("d")
    assert rows(store, "dh_d_pkey_vw") == [(1,)]
