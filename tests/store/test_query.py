from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from tests.store.helpers import T0, Batch, window
from thinghistory import HistoryParameters, ThingHistoryError
from thinghistory.store.mirroring.mirror import Mirror


def test_times_and_numpy_scalars_are_bound_by_their_meaning(store):
    entries = [window(n + 1, "boiler", n, {"x": n}) for n in range(3)]
    Mirror(store, "t", "id", HistoryParameters()).write(Batch(entries))
    times = [datetime.fromtimestamp(T0 + 1, zone) for zone in (UTC, timezone(timedelta(hours=2)))]
    for time in [*times, times[0].replace(tzinfo=None), np.datetime64((T0 + 1) * 10**9, "ns")]:
        sql = "SELECT number FROM thing_history WHERE time >= :time AND number < :limit"
        assert store.query(sql, {"time": time, "limit": np.int64(2)}) == [{"number": 1}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["SELECT 1 AS a, 2 AS a"], "two columns called 'a'"),
        (["-- nothing"], "must be a SELECT"),
        ([None], "the query must be text"),
        (["SELECT :a", [1]], "parameters must be a dict"),
        (["SELECT :a", {"a": "\ud800"}], "cannot be run"),
    ],
)
def test_a_wrong_query_is_refused_clearly(store, arguments, message):
    with pytest.raises(ThingHistoryError, match=message):
        store.query(*arguments)
