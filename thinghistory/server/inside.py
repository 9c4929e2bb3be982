"""The two things that the service needs of a recorder beyond its public methods."""

from itertools import islice
from typing import Any

import numpy as np

from thinghistory.core import values
from thinghistory.core.batch import jsonable
from thinghistory.core.table import changes, edges_of
from thinghistory.core.times import to_text
from thinghistory.recording.recorder import Recorder


def current_values(recorder: Recorder, names: list[str]) -> list[dict[str, Any]]:
    """Each thing's values, with the time of the newest, at the cost of one `Thing.values` for them all."""
    with recorder._engine as state:
        catalog = state.catalog
        ids = [catalog.thing_ids[name] for name in names if name in catalog.thing_ids]
        series = np.array([each for thing in ids for each in catalog.properties[thing].values()], np.int64)
        samples = state.current.of(series)
        owners, name_ids = catalog.series.thing[samples.series], catalog.series.name[samples.series]
    if not len(samples):
        return []
    edges = edges_of(changes(owners))
    properties = map(catalog.property_names.__getitem__, name_ids.tolist())
    pairs = zip(properties, map(jsonable, values.decode(samples).tolist()), strict=True)
    columns = owners[edges[:-1]], np.maximum.reduceat(samples.time, edges[:-1]), np.diff(edges)
    return [
        {"thing": catalog.thing_names[thing], "time": to_text(time), "values": dict(islice(pairs, size))}
        for thing, time, size in zip(*(column.tolist() for column in columns), strict=True)
    ]


def remembers(recorder: Recorder, key: str) -> bool:
    """Whether `extend(once=key)` would record nothing."""
    with recorder._engine as state:
        return state.remembers(key, recorder._engine.now())
