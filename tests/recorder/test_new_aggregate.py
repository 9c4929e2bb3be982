"""An aggregate is one object: this file adds one that has a parameter and totals of varying size."""

import re
from typing import Annotated, ClassVar

import attrs
import numpy as np
import pytest

from tests.durability.ledger import checkpoint
from thinghistory import HistoryParameters, ManualClock, Recorder
from thinghistory.core import aggregates
from thinghistory.core.aggregates.aggregate import Aggregate, Totals
from thinghistory.core.columnar.arrays import Array


@attrs.define(eq=False, slots=False)
class Numbers(Totals):
    STORED_AS: ClassVar = {"packed": "all_numbers"}

    packed: Annotated[Array, None]


class Percentile(Aggregate):
    totals = Numbers

    def __init__(self, rank=50):
        self.rank, self.name, self.suffix = rank, f"p{rank}", f".P{rank}"

    def named(self, name):
        return (found := re.fullmatch(r"p(\d\d?)", name)) and Percentile(int(found[1]))

    def of_key(self, key):
        return (found := re.search(r"\.P(\d\d?)$", key)) and Percentile(int(found[1]))

    def reduce(self, reduction):
        columns = (np.split(column, reduction.groups.edges[1:-1]) for column in reduction.numbers)
        return Numbers(
            np.array([[each[~np.isnan(each)].tobytes() for each in own] for own in columns], object)
        )

    def merge(self, parts, repeats, merged):
        return Numbers(
            repeats.total(np.add, np.array([each or b"" for each in parts.get(Numbers).packed], object))
        )

    def finish(self, cells, rules):
        packed = cells.totals.get(Numbers).packed
        return np.array(
            [np.percentile(np.frombuffer(each), self.rank) if each else np.nan for each in packed]
        )


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setattr(aggregates, "AGGREGATES", [*aggregates.AGGREGATES, Percentile()])


@pytest.mark.parametrize("beside", [["n"], ["n", "increase"]])
@pytest.mark.parametrize("checkpointed", [False, True])
def test_it_works_live_late_across_a_kill_and_in_a_read(tmp_path, beside, checkpointed):
    ranks = range(5, 100, 4)  # more keys than a stored entry has bits for
    parameters = HistoryParameters(sampling_window=100, compute=[*beside, *(f"p{rank}" for rank in ranks)])
    numbers = np.random.default_rng(1).normal(size=250)
    with Recorder(tmp_path, clock=(clock := ManualClock(0))) as recorder:
        recorder.register("a", parameters, token="t")
        recorder.thing("a").extend(np.arange(1, 230), {"x": numbers[1:230], "text": ["on"] * 229})
        clock.advance(10)
        if checkpointed:
            checkpoint(recorder)
        recorder._engine.broken = True
    with Recorder(tmp_path, clock=clock) as recorder:
        for at in *range(230, 250), 0:
            recorder.thing("a").set("x", numbers[at], at)
        recorder.close_windows()
        polled = recorder.consumer("t").get_thing_history()
        assert [entry.revised for entry in polled] == [False, False, True, False]
        for batch in polled[1:], recorder.read("a", parameters):
            assert len(batch) == 3
            for entry in batch:
                own = numbers[entry.time_ns // 10**9 :][:100]
                expected = {f"x.P{rank}": np.percentile(own, rank) for rank in ranks}
                assert {key: value for key, value in entry.values.items() if ".P" in key} == expected


def test_its_key_can_be_listed(recorder):
    recorder.thing("a").extend([0, 1, 2], {"x": [1, 2, 9]})
    assert [each.values for each in recorder.read("a", HistoryParameters(properties=["x.P75"]))] == [
        {"x.P75": 5.5}
    ]
