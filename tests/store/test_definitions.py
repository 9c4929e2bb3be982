import json

import pytest
from sqlalchemy import inspect

from tests.store.helpers import column, execute, rows
from thinghistory.core.errors import ThingHistoryError
from thinghistory.store import HistoryStore

COUNT = column("n", "int", "countevents")
VALUE = column("v", "text", "value", "v")


def tables(store):
    with store.database.read() as connection:
        inspector = inspect(connection)
        return sorted(inspector.get_table_names() + inspector.get_view_names())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "Select"}, "name cannot be 'Select', which is a reserved word"),
        ({"name": 'x"; DROP TABLE th_events; --'}, "only letters, digits and underscores"),
        ({"name": "xmin"}, "name cannot be 'xmin', which is a reserved word"),
        ({"name": "größe"}, "only letters"),
        ({"name": "x" * 58}, "longer than PostgreSQL's 63 bytes"),
        ({"name": None}, "needs 'name'"),
        ({"eventfilter": {}}, "did you mean 'eventFilter'"),
        ({"filter": {"SUBJECT": {"key": "a"}}}, "a digest's filter sees only"),
        ({"eventFilter": {"key": "a", "IS": 1}}, "eventFilter has no field 'IS'"),
        ({"frequency": "5m"}, "frequency must be a whole number"),
        ({"enabled": 1}, "enabled must be true or false"),
        ({"columns": []}, "from 1 to 200 columns"),
        ({"columns": [COUNT | {"name": "order"}]}, r"columns\[0\].name cannot be 'order'"),
        ({"columns": [COUNT, COUNT | {"name": "N"}]}, r"columns\[1\].name: 'N' collides with the column 'n'"),
        ({"columns": [COUNT | {"name": "publicid"}]}, "collides with the column 'PublicID'"),
        ({"columns": [column("p", "point", "lastvalue", "p"), COUNT | {"name": "p_lon"}]}, "collides"),
        ({"columns": [column("p" * 60, "point", "lastvalue", "p")]}, "63 bytes"),
        ({"columns": [COUNT | {"type": "float"}]}, "countevents, must be one of int"),
        ({"columns": [COUNT | {"key": "x"}]}, "key means nothing to countevents"),
        ({"columns": [COUNT | {"index": "HID"}]}, "index cannot be 'HID'"),
        ({"columns": [COUNT | {"index": "i"}, COUNT | {"name": "m", "index": "I"}]}, "twice"),
        ({"columns": [column("a", "varchar", "lastvalue", "a")]}, "needs 'size'"),
        (
            {"columns": [column("a", "varchar", "label", "labela", size=5, directive="string_value")]},
            "size is",
        ),
        ({"columns": [column("a", "int", "lastvalue", "a", directive="string_value")]}, "type varchar"),
        ({"columns": [column("a", "text", "label", "labelf")]}, "key must be one of labela"),
        ({"columns": [column("a", "text", "lastvalue")]}, "needs 'key'"),
        ({"columns": [column("a", "point", "label", "labela")]}, "for the operation label"),
        ({"columns": [column("a", "text", "value", "a")]}, "operation must be one of label"),
        ({"columns": [column("a", "table", "all")]}, "columns must be a list"),
        ({"columns": [column("a", "table", "all", columns=[COUNT])]}, "one of value, timestamp"),
        ({"columns": [column("a", "table", "all", columns=[VALUE], index="i")]}, "index cannot be used"),
        ({"columns": [column("vw", "table", "all", columns=[VALUE])]}, "'dh_d_vw', but it needs that name"),
        (
            {"columns": [column("a", "table", "distinct", columns=[VALUE, VALUE | {"name": "w"}])]},
            "one column",
        ),
    ],
)
def test_a_wrong_definition_is_refused_with_its_path(change, message):
    with HistoryStore() as store:
        before = tables(store)
        with pytest.raises(ThingHistoryError, match=message):
            store.register_digest({"name": "d", "columns": [COUNT]} | change)
        assert (tables(store), store.list_digests(), store.query("SELECT * FROM audit_log")) == (
            before,
            [],
            [],
        )


def test_names_that_others_have_are_refused(store, url):
    store.register_digest({"name": "a_b", "columns": [COUNT]})
    execute(url, "CREATE TABLE dh_mine (x int)", "CREATE INDEX dh_late_vw ON dh_mine (x)")
    before = tables(store)
    for definition, message in [
        ({"name": "A", "columns": [column("B", "table", "all", columns=[VALUE])]}, "the digest 'a_b' has it"),
        ({"name": "a_b_vw", "columns": [COUNT]}, "the digest 'a_b' has it"),
        ({"name": "A_B", "columns": [COUNT]}, "'a_b' is already registered"),
        ({"name": "a_b", "columns": [COUNT | {"name": "m"}]}, "delete it first"),
        ({"name": "Mine", "columns": [COUNT]}, "already has 'dh_mine'"),
        ({"name": "late", "columns": [COUNT]}, "dh_late_vw"),
    ]:
        with pytest.raises(ThingHistoryError, match=message):
            store.register_digest(definition)
    assert tables(store) == before


def test_whole_numbers_may_have_a_point(store):
    short = column("a", "varchar", "lastvalue", "a", size=3.0)
    store.register_digest({"name": "d", "frequency": 60.0, "started": 5.0, "columns": [short]})
    store.log(["a"], {"a": "long"})
    assert "size is 3" in store.run_due_digests()["d"]["rejected"][0]["reason"]


def test_everyday_names_work(store):
    names = ["temp", "key", "value", "time", "hid", "1st", "Level", "x" * 63]
    store.log(["a"], {})
    store.register_digest({"name": "Z" * 57, "columns": [COUNT | {"name": name} for name in names]})
    store.digest_histories("z" * 57)
    assert list(store.query(f'SELECT * FROM "dh_{"Z" * 57}_vw"')[0]) == ["PublicID", *names]


def test_columns_that_share_an_index_are_in_one(store):
    columns = [COUNT | {"name": name, "index": index} for name, index in zip("abc", "iji", strict=True)]
    child = column("child", "table", "all", columns=[VALUE | {"index": "i"}])
    store.register_digest({"name": "d", "columns": [*columns, child]})
    with store.database.write() as connection:
        found = [each for name in ("dh_d", "dh_d_child") for each in inspect(connection).get_indexes(name)]
    assert {each["name"]: each["column_names"] for each in found} == {
        "dh_d_i_ix": ["a", "c"],
        "dh_d_j_ix": ["b"],
        "dh_d_child_i_ix": ["v"],
    }


def test_a_digests_life_is_in_the_audit_log(store):
    before = tables(store)
    definition = {"name": "d", "description": "Counts", "columns": [COUNT]}
    first = store.register_digest(definition)
    store.log(["a"], {})
    store.digest_histories("d")
    assert store.register_digest(definition) == first
    assert rows(store, "dh_d_vw") == [(1,)]

    store.update_digest("d", frequency=300, description=None, finished=5)
    (listed,) = store.list_digests()
    assert (listed["frequency"], listed["description"], listed["finished"]) == (300, None, 5)
    assert listed["columns"] == [COUNT]
    for changes, message in [({"columns": []}, "cannot be updated"), ({"enable": True}, "'enabled'")]:
        with pytest.raises(ValueError, match=message):
            store.update_digest("d", **changes)
    with pytest.raises(ValueError, match="no digest 'dd': did you mean 'd'"):
        store.delete_digest("dd")

    store.delete_digest("d")
    assert (tables(store), store.count_histories()) == (before, 1)
    log = store.query("SELECT node, action, digest, details FROM audit_log ORDER BY id")
    assert [(each["node"], each["action"], each["digest"]) for each in log] == [
        ("gateway", action, "d") for action in ("register", "update", "delete")
    ]
    assert json.loads(log[0]["details"]) == definition
