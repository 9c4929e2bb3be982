"""What damage to a file means for windows that are still open, or yet to open. Their running totals outlive
eviction, but they were rebuilt from the same files as the history."""

import numpy as np

from thinghistory.core.columnar.table import Array, Table
from thinghistory.core.entries.entries import PARTIAL
from thinghistory.core.entries.query import without_guesses
from thinghistory.core.history.history import History
from thinghistory.core.history.view import Source
from thinghistory.core.time.instants import EARLIEST, LATEST
from thinghistory.core.windows.recipe import Recipe


def everywhere(thing_count: int, start: int, end: int) -> Table:
    """That span for each thing, where it is not known whose samples are gone."""
    return Table(
        thing=np.arange(thing_count), start=np.full(thing_count, start), end=np.full(thing_count, end)
    )


def admitted(due: Table, cells: Table, flags: Array, recipe: Recipe, source: Source) -> tuple[Table, Array]:
    """The cells and entry flags for closing the timers `due`: partial where samples may be gone, and without
    the totals that would need those."""
    damaged = source.history.damaged
    if (damaged.slots.start == LATEST).all():
        return cells, flags
    if recipe.carries and len(cells):
        only_damage = Source(History(damaged=damaged), source.catalog)
        cells = without_guesses(cells, EARLIEST, LATEST, recipe, only_damage)
    return cells, np.where(damaged.overlap(due.thing, due.start, due.end), PARTIAL, flags)
