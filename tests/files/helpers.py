"""What the tests of files share."""

import numpy as np

from thinghistory.formats.options import ReadOptions
from thinghistory.formats.reading import read_file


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
    with read_file(path, ReadOptions(**options), ([] if notes is None else notes).append) as reading:
        return updates(rows for rows, _ in reading.parts)
