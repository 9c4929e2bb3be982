import json
import sys

import pytest

from tests.store.helpers import T0, column
from thinghistory.cli.main import main

DEFINITION = {
    "name": "batches",
    "description": "Füllmenge je Sud, für die Schichtübergabe",
    "columns": [
        column("batch", "text", "label", "labelb"),
        column("began", "datetime", "firsttimestamp"),
        column("done", "boolean", "issealed"),
        column("steps", "table", "all", columns=[column("step", "text", "value", "event")]),
    ],
}


@pytest.fixture
def digest(capsys, monkeypatch):
    """Runs `thinghistory digest`, and gives what it printed, or its complaint."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["thinghistory", "digest", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    return run


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "batches.json"
    path.write_text(json.dumps(DEFINITION, ensure_ascii=False, indent=2), "utf-8")
    return path


def test_a_digest_from_registering_to_deleting(digest, store, url, file):
    first = store.log(["batch", "B-1"], {"event": "Filled\x1b[2J"}, at=T0, seal=True)
    store.log(["batch", "B-2"], {"event": "Mashed"}, at=T0 + 0.5)
    assert json.loads(digest("register", url, file))["created_views"] == [
        "dh_batches_vw",
        "dh_batches_steps_vw",
    ]
    assert json.loads(digest("run", url, "batches", "--batchsize", 1)) == {
        "allEventsProcessed": True,
        "totalNewRowsCount": 4,
        "totalValueCount": 8,
        "rejected": [],
    }
    assert json.loads(digest("show", url, "batches", "--json", "--limit", 1)) == {
        "PublicID": first,
        "batch": "B-1",
        "began": "2024-05-01T10:00:00Z",
        "done": True,
    }
    shown = digest("show", url, "batches", "--child", "steps")
    assert [line.split()[1] for line in shown.splitlines()] == ["step", r"Filled\x1b[2J", "Mashed"]
    assert "it has steps" in digest("show", url, "batches", "--child", "stairs")
    assert DEFINITION["description"] in digest("list", url)
    digest("delete", url, "batches")
    assert digest("list", url, "--json") == ""
    assert digest("run", url, "batches") == "thinghistory: there is no digest 'batches': none is registered"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_definition_as_editors_save_it(digest, tmp_path, file, encoding):
    file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    digest("register", tmp_path, file)
    assert json.loads(digest("list", tmp_path, "--json"))["description"] == DEFINITION["description"]


def test_mistakes_are_named_and_create_nothing(digest, tmp_path, file):
    assert "does not exist" in digest("register", tmp_path / "typo", file)
    assert "has no store.sqlite" in digest("run", tmp_path, "batches")
    file.write_text('{"name": "a",\n "columns": [],}')
    assert "batches.json is not JSON" in digest("register", tmp_path, file)
    assert list(tmp_path.iterdir()) == [file]
