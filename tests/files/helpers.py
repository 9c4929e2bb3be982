"""What the tests of files share."""

import numpy as np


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
