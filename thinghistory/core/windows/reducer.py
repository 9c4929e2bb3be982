"""Reduces samples to cells, and merges cells. Live windows, revisions, backfills and reads all use it."""

from collections.abc import Sequence

import attrs
import numpy as np

from thinghistory.core.aggregates.aggregate import Amendments, Reduction
from thinghistory.core.aggregates.cells import Cells, Groups, Repeats
from thinghistory.core.aggregates.readings import Readings
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, arrange, changes, edges_of, ranks, sizes_of
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle, nones
from thinghistory.core.history.block import Block, block_of, join, unrolled
from thinghistory.core.windows.recipe import Recipe


@np.errstate(all="ignore")
def reduce(groups: Groups, recipe: Recipe, readings: Readings | None = None) -> Cells:
    """Returns a cell for each column and group of a block. Carrying aggregates need its `readings`."""
    block, last, totals = groups.block, groups.edges[1:] - 1, Bundle()
    if recipe.reducers:
        reduction = Reduction(groups, recipe.rules, readings)
        totals = reduction.totals
        for aggregate in recipe.reducers:
            totals.set(aggregate.reduce(reduction))
    matrices = Cells(
        kind=block.kinds.take(groups.run, axis=1),
        bits=block.bits.take(last, axis=1),
        packed=nones(1) if block.packed is None else block.packed.take(last, axis=1),
        series=block.series.take(groups.run, axis=1),
        time=block.time[last],
        order=block.order[last],
        start=groups.start,
        count=sizes_of(groups.edges),
        totals=totals,
    )
    cells = unrolled(matrices, matrices.kind.shape, slice(None))
    return cells[cells.kind != values.ABSENT]


def reduce_blocks(blocks: Sequence[Block], recipe: Recipe) -> list[Cells]:
    return [reduce(Groups.of(block, recipe.grid), recipe) for block in join(blocks)]


def reduce_samples(samples: Samples, recipe: Recipe, readings: Readings | None = None) -> Cells:
    """Reduces sorted samples. Without their `readings`, they add nothing to carrying aggregates."""
    return reduce(Groups.of(block_of(samples), recipe.grid), recipe, readings)


@np.errstate(all="ignore")
def reduce_in_order(readings: Readings, states: Bundle, recipe: Recipe) -> tuple[Cells, Cells]:
    """Reduces readings and advances the carries in `states`.

    Returns their cells, and cells with no sample that amend the windows of earlier readings.
    """
    amended = []
    for each in recipe.stateful:
        readings.contributions[each.totals], found = each.advance(
            readings, states.get(each.carry), recipe.rules
        )
        amended.append(amending_cells(found, recipe))
    return reduce_samples(readings.samples, recipe, readings), Cells.concat(amended)


def blank_cells(series: Array, start: Array, recipe: Recipe) -> Cells:
    """Returns cells that have no sample and change no totals."""
    totals = Bundle(*(each.totals.blank(len(series)) for each in recipe.reducers))
    return attrs.evolve(Cells.blank(len(series)), series=series, start=start, totals=totals)


def amending_cells(amendments: Amendments | None, recipe: Recipe) -> Cells:
    if amendments is None:
        return Cells.blank()
    cells = blank_cells(amendments.series, recipe.grid.start_of(amendments.time), recipe)
    cells.totals.set(amendments.change)
    return cells


@np.errstate(all="ignore")
def merge(tables: Sequence[Cells], recipe: Recipe) -> Cells:
    """Returns one cell for each series and window, sorted by the window's start and then by series."""
    cells = Cells.concat(tables)
    if not len(cells):
        return cells
    runs = edges_of(changes(cells.start))
    window = np.repeat(ranks(cells.start[runs[:-1]])[1], np.diff(runs))
    identity = window * (int(cells.series.max()) + 1) + cells.series
    index = arrange(identity)
    firsts = changes(identity[index])
    if firsts.all():
        return cells[index]
    repeats, totals = Repeats(np.arange(len(cells))[index], firsts), Bundle()
    for aggregate in recipe.reducers:
        totals.set(aggregate.merge(cells.totals, repeats, totals))
    lasts, count = repeats.latest(cells.time, cells.order), repeats.total(np.add, cells.count)
    return Cells(**vars(Samples.of(cells)[lasts]), start=cells.start[lasts], count=count, totals=totals)
