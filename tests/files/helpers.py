"""What the tests of files share."""

from contextlib import ExitStack

import numpy as np

from thinghistory.formats.options import ReadOptions
from thinghistory.formats.reading import read_file
from thinghistory.formats.source import path_of


def updates(tables):
    """The (thing, epoch nanoseconds, values) of each row of each `Rows`, masked cells left out."""
    found = []
    for rows in tables:
        columns = {
            name: (np.ma.getdata(cells).tolist(), np.ma.getmaskarray(cells))
            for name, cells in rows.columns.items()
        }
        for row, time in enumerate(np.asarray(rows.times, "M8[ns]").view("i8").tolist()):
            thing = rows.things if isinstance(rows.things, str) else rows.things[rows.thing_index[row]]
            values = {name: cells[row] for name, (cells, empty) in columns.items() if not empty[row]}
            if values:
                found.append((thing, time, values))
    return found


def typed(found):
    """`updates` in a form where 1, 1.0 and True differ."""
    return [
        (thing, time, {name: repr(value) for name, value in values.items()}) for thing, time, values in found
    ]


def ns(text):
    """Epoch nanoseconds of an ISO time in UTC."""
    return int(np.datetime64(text, "ns").view("i8"))


def read(path, notes=None, **options):
    note = ([] if notes is None else notes).append
    with (
        ExitStack() as cleanup,
        read_file(path, path_of(path, cleanup), ReadOptions(**options), note, bool) as reading,
    ):
        return updates(rows for rows, _ in reading.parts)
