"""Long files of JSON Lines, whose uniform stretches take a quicker way."""

import json
import random

import pytest

from tests.files.helpers import read, typed
from thinghistory.core.errors import InvalidValueError
from thinghistory.formats import source
from thinghistory.formats.json import uniform_lines


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 20_000)


def lines():
    noise = random.Random(1)
    return [
        json.dumps(
            {"time": 1710410400 + n, "v": noise.uniform(-9, 9), "n": n, "on": n % 2 == 0, "s": "é"},
            ensure_ascii=False,
        )
        for n in range(900)
    ]


ODD = {
    "like the others": '{"time": 1710420000, "v": null, "n": 1, "on": true, "s": ""}',
    "a new key": '{"time": 1710420000, "v": 1.5, "n": 1, "on": true, "s": "x", "more": 1}',
    "text for a number": '{"time": 1710420000, "v": "off", "n": 1, "on": true, "s": "x"}',
    "a long number": '{"time": 1710420000, "v": 1.5, "n": 9007199254740993, "on": true, "s": "x"}',
    "an escape": r'{"time": 1710420000, "v": 1.5, "n": 1, "on": true, "s": "\u00e9\""}',
    "nested": '{"time": 1710420000, "v": {"a": 1}, "n": 1, "on": true, "s": "x"}',
    "blank": "",
}


@pytest.mark.parametrize("odd", ODD)
def test_both_ways_give_the_same(save, monkeypatch, odd):
    path = save("\n".join([*lines()[:800], ODD[odd], *lines()[800:]]), "log.jsonl")
    quick = read(path)
    assert [values["v"] for *_, values in quick[:800]] == [json.loads(line)["v"] for line in lines()[:800]]
    monkeypatch.setattr(uniform_lines, "_MOST_KEYS", 0)
    assert typed(quick) == typed(read(path))


@pytest.mark.parametrize("bad", ["{", '{"time": null, "v": 1.5, "n": 1, "on": true, "s": "x"}'])
def test_a_bad_row_is_named_by_its_line(save, bad):
    with pytest.raises(InvalidValueError, match="line 801"):
        read(save("\n".join([*lines()[:800], bad, *lines()[800:]]), "log.jsonl"))


def test_a_thing_that_is_a_number_keeps_its_spelling(save):
    text = "".join(f'{{"time": {1710410400 + n}, "probe": {[1, 1.1][n % 2]}, "v": 1}}\n' for n in range(900))
    assert {thing for thing, *_ in read(save(text, "log.jsonl"), thing_column="Probe")} == {"1", "1.1"}
