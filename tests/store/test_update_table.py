from datetime import UTC, datetime, timedelta

import pytest

from tests.store.helpers import execute, other_program
from thinghistory.store import UpdateTable


@pytest.fixture
def updates(url):
    execute(url, "CREATE TABLE main (id varchar PRIMARY KEY, content varchar)")
    with UpdateTable(url, "updateTable") as table:
        table.watch("main", "id")
        yield table


def taken(table):
    found = []
    assert table.process(found.extend) == len(found)
    return [(event.event_type, event.item_key) for event in found]


def test_triggers_report_each_change(updates, url):
    updates.watch("MAIN", "ID")
    execute(
        url,
        "INSERT INTO main VALUES ('a', '1'), ('b', '1')",
        "INSERT INTO main VALUES ('a', '2') ON CONFLICT DO NOTHING",
        "UPDATE main SET content = '2' WHERE id = 'a'",
        "UPDATE main SET id = 'c' WHERE id = 'b'",
        "DELETE FROM main WHERE id = 'a'",
        "DELETE FROM main" if url.startswith("sqlite") else "TRUNCATE main",
    )
    kinds = ["add", "add", "update", "delete", "add", "delete", "delete"]
    assert taken(updates) == list(zip(kinds, "ababcac", strict=True))
    assert taken(updates) == []


def test_rows_stay_until_their_handler_has_returned(updates, url):
    execute(url, *(f"INSERT INTO main VALUES ('{n}', '')" for n in range(5)))
    seen = []

    def handler(events):
        seen.append(events)
        execute(url, f"INSERT INTO main VALUES ('new {len(seen)}', '')")
        if len(seen) == 2:
            raise RuntimeError("index is down")

    with pytest.raises(RuntimeError, match="index is down"):
        updates.process(handler, batch_size=2)
    assert [[event.id for event in events] for events in seen] == [[1, 2], [3, 4]]
    assert abs(seen[0][0].timestamp - datetime.now(UTC)) < timedelta(minutes=5)
    assert [key for _, key in taken(updates)] == ["2", "3", "4", "new 1", "new 2"]


def test_an_id_that_commits_late_is_not_lost(postgres_url):
    execute(postgres_url, "CREATE TABLE main (id int)")
    with UpdateTable(postgres_url, "changes") as updates:
        updates.watch("main", "id")
        with other_program(postgres_url) as slow:
            slow.exec_driver_sql("INSERT INTO main VALUES (1)")
            execute(postgres_url, "INSERT INTO main VALUES (2)")
            keys = []
            updates.process(lambda events: (keys.extend(each.item_key for each in events), slow.commit()))
        assert keys + [key for _, key in taken(updates)] == ["2", "1"]


def test_a_table_that_another_program_fills(url):
    execute(
        url,
        "CREATE TABLE updateTable (id integer PRIMARY KEY, event_type varchar, item_key integer,"
        " timestamp timestamp DEFAULT CURRENT_TIMESTAMP)",
        "INSERT INTO updateTable VALUES (9, 'delete', 7, NULL), (3, 'add', 7, NULL)",
    )
    with UpdateTable(url, "updateTable") as updates:
        assert taken(updates) == [("add", "7"), ("delete", "7")]


def test_any_name_is_quoted(url):
    execute(url, """CREATE TABLE "order ""x"" $$ :a" ("it's \\" int)""")
    with UpdateTable(url, 'up; "50%" dates') as updates:
        updates.watch('order "x" $$ :a', "it's \\")
        execute(url, """INSERT INTO "order ""x"" $$ :a" VALUES (5)""")
        assert taken(updates) == [("add", "5")]


def test_mistakes_are_named(updates, url):
    for arguments, message in [
        (("mian", "id"), "has no table 'mian': did you mean 'main'"),
        (("main", "idd"), "main has no column 'idd': did you mean 'id'"),
        (("updateTable", "id"), "cannot watch itself"),
    ]:
        with pytest.raises(ValueError, match=message):
            updates.watch(*arguments)
    with UpdateTable(url, "updates") as missing, pytest.raises(ValueError, match="no update table 'updates'"):
        missing.process(print)
    for name, message in [("x" * 64, "63 bytes"), ("th_events", "its own tables"), ("a\0", "printable")]:
        with pytest.raises(ValueError, match=message):
            UpdateTable(url, name)


def test_a_table_of_another_shape_is_not_taken_for_an_update_table(url):
    execute(url, "CREATE TABLE main (id int)", "CREATE TABLE orders (id int, total int)")
    with UpdateTable(url, "orders") as wrong:
        for call in (lambda: wrong.watch("main", "id"), lambda: wrong.process(print)):
            with pytest.raises(
                ValueError, match="orders is not an update table: it has no column event_type"
            ):
                call()
    execute(url, "INSERT INTO main VALUES (1)")


def test_a_handler_that_has_not_run_removes_nothing(url):
    async def later(events):
        pass

    def lazily(events):
        yield from events

    execute(url, "CREATE TABLE parts (id INTEGER)")
    with UpdateTable(url, "changes") as changes:
        changes.watch("parts", "id")
        execute(url, "INSERT INTO parts VALUES (1)")
        for handler in (later, lazily, lambda events: later(events), None):
            with pytest.raises(TypeError, match="handler must"):
                changes.process(handler)
        assert changes.process(len) == 1


def test_keys_that_are_bytes_or_long_floats(url):
    binary, raw = ("BLOB", "x'01ff'") if url.startswith("sqlite") else ("bytea", r"'\x01ff'")
    execute(url, f"CREATE TABLE a (id {binary})", "CREATE TABLE b (id DOUBLE PRECISION)")
    found = []
    with UpdateTable(url, "updates") as updates:
        updates.watch("a", "id")
        updates.watch("b", "id")
        execute(url, f"INSERT INTO a VALUES ({raw})", "INSERT INTO b VALUES (0.1), (1714557600.1234567)")
        updates.process(found.extend)
    assert [event.item_key for event in found] == [r"\x01ff", "0.1", "1714557600.1234567"]
