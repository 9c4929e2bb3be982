"""Reduces samples to cells, and merges cells. Live windows, revisions, backfills and reads all use it."""

from collections.abc import Sequence

import numpy as np

from thinghistory.core.aggregates.aggregate import Reduction
from thinghistory.core.aggregates.carrying import Readings
from thinghistory.core.aggregates.cells import Cells, Groups, Repeats
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import arrange, changes, edges_of, ranks, sizes_of
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle, nones
from thinghistory.core.history.block import Block, block_of, join, unrolled
from thinghistory.core.windows.recipe import Recipe


@np.errstate(all="ignore")
def reduce(groups: Groups, recipe: Recipe, contributions: Bundle | None = None) -> Cells:
    """Returns a cell for each column and group of a block. `contributions` has a row for each of its rows."""
    block, last, totals = groups.block, groups.edges[1:] - 1, Bundle()
    if recipe.reducers:
        reduction = Reduction(groups, contributions or Bundle())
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


@np.errstate(all="ignore")
def reduce_in_order(samples: Samples, carries: Bundle | None, recipe: Recipe, catalog: Catalog) -> Cells:
    """Reduces sorted samples for a recipe with carrying aggregates, and advances `carries`.

    Without `carries`, the samples contribute nothing to those aggregates.
    """
    if carries is None:
        contributions = [each.totals.blank(len(samples)) for each in recipe.carrying]
    else:
        readings = Readings.from_samples(samples)
        contributions = [
            each.contribute(readings, carries.get(each.carry), recipe.rules) for each in recipe.carrying
        ]
    return reduce(
        Groups.of(block_of(samples, catalog.series.thing), recipe.grid), recipe, Bundle(*contributions)
    )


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
