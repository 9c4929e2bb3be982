"""Blocks: the samples of many updates as columns, grouped by thing.

A block keeps an update's values side by side, so their time is stored, sorted and put in a window only once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import attrs
import numpy as np

from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, arrange, changes, edges_of, find, ranks, sizes_of, spread
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Table, is_nones, nones
from thinghistory.core.columnar.values import ABSENT, FLOAT, PACKED
from thinghistory.core.time.spans import Spans

PAGE_ROWS = 8192
_LONG_RUN = 128  # rows; a block of such runs gains nothing from being joined to others


@attrs.define(eq=False, slots=False)
class Extents(Spans):
    """Where samples lie: each span has `samples` of them, of series from `low` to `high`, in one `page`."""

    low: Array
    high: Array
    samples: Array
    page: Array


@attrs.frozen(eq=False)
class Block:
    """Rows in *runs*.

    The rows of a run are of one thing, have the same series and kinds in their columns, and are sorted by
    time and then by order. `order` numbers the updates as they arrived; the values of one update may lie in
    several blocks. A block is never empty and never changed.
    """

    things: Array  # [run]
    series: Array  # [column, run]
    kinds: Array  # [column, run]
    edges: Array  # [run + 1]
    time: Array  # [row]
    order: Array  # [row]
    bits: Array  # [column, row]
    packed: Array | None  # [column, row]

    @property
    def nbytes(self) -> int:
        extra = 0
        if self.packed is not None:
            extra = self.packed.nbytes + int((self.bits[self.per_row(self.kinds == PACKED)] + 41).sum())
        return self.bits.nbytes + 16 * len(self.time) + 9 * self.series.size + 16 * len(self.things) + extra

    def per_row(self, of_runs: Array) -> Array:
        return of_runs.repeat(sizes_of(self.edges), axis=-1)

    def numbers(self) -> Array:
        """Returns the values as floats [column, row]. One that is no number is not finite."""
        if (self.kinds == FLOAT).all():
            return self.bits.view(np.float64)
        return values.numbers(self.per_row(self.kinds), self.bits)

    def rows(self, index: Array | slice) -> Block:
        """Returns the rows at an ascending, non-empty index."""
        if isinstance(index, slice):
            edges = self.edges.clip(index.start, index.stop) - index.start
        else:
            edges = np.searchsorted(index, self.edges)
        runs = np.flatnonzero(sizes_of(edges))
        shape = (
            self.things[runs],
            self.series[:, runs],
            self.kinds[:, runs],
            np.append(edges[runs], edges[-1]),
        )
        return Block(*shape, *_take(index, self.time, self.order, self.bits, self.packed))

    def last_rows(self) -> Block:
        """Returns each run's latest row."""
        rows = _take(self.edges[1:] - 1, self.time, self.order, self.bits, self.packed)
        return Block(self.things, self.series, self.kinds, np.arange(len(self.edges)), *rows)

    def where(self, keep: Array) -> list[Block]:
        return [self] if keep.all() else [self.rows(np.flatnonzero(keep))] if keep.any() else []

    def between(self, start: int, end: int) -> list[Block]:
        if start <= self.time[self.edges[:-1]].min() and self.time[self.edges[1:] - 1].max() < end:
            return [self]
        return self.where((self.time >= start) & (self.time < end))

    def pick(self, wanted: Array) -> list[Block]:
        """Keeps the values marked in `wanted` [column, run], and makes the others absent."""
        if wanted.all():
            return [self]
        columns = np.flatnonzero(wanted.any(axis=1))
        narrow = attrs.evolve(
            self,
            series=self.series[columns],
            kinds=np.where(wanted, self.kinds, ABSENT).astype(np.uint8)[columns],
            bits=self.bits[columns],
            packed=None if self.packed is None else self.packed[columns],
        )
        return narrow.where(self.per_row(np.logical_or.reduce(wanted)))

    def of_series(self, series: Array) -> list[Block]:
        return self.pick(find(series, self.series) >= 0)

    def pages(self, rows: int = PAGE_ROWS) -> Iterator[Block]:
        if len(self.time) <= rows:
            yield self
        else:
            yield from (self.rows(slice(at, at + rows)) for at in range(0, len(self.time), rows))

    def samples(self, *, by_arrival: bool = False) -> Samples:
        """Returns a row for each value: column by column, or update by update."""
        matrices = Samples(
            kind=self.per_row(self.kinds),
            bits=self.bits,
            packed=nones(1) if self.packed is None else self.packed,
            series=self.per_row(self.series),
            time=self.time,
            order=self.order,
        )
        samples = unrolled(matrices, self.bits.shape, arrange(self.order) if by_arrival else None)
        return samples[samples.kind != ABSENT] if (self.kinds == ABSENT).any() else samples

    def extents(self, page: int = 0) -> Extents:
        """Returns the spans of time that the runs cover.

        A run is cut at its largest gaps, so that one wrong timestamp does not make it cover decades.
        """
        halves = self.time >> 1  # their differences fit in int64
        spans = halves[self.edges[1:] - 1] - halves[self.edges[:-1]]
        cuts = np.ones(len(halves), bool)
        cuts[1:] = (
            np.diff(halves) > self.per_row(np.where(sizes_of(self.edges) > 8, spans // 4, spans // 2))[1:]
        )
        cuts[self.edges[:-1]] = True
        edges = edges_of(cuts)
        run = np.searchsorted(self.edges, edges[:-1], "right") - 1
        return Extents(
            page=np.full(len(run), page),
            thing=self.things[run],
            low=self.series.min(axis=0)[run],
            high=self.series.max(axis=0)[run],
            start=self.time[edges[:-1]],
            end=self.time[edges[1:] - 1] + 1,
            samples=sizes_of(edges) * len(self.bits),
        )


def unrolled[T: Table](matrices: T, shape: tuple[int, ...], rows: Array | slice | None) -> T:
    """Turns a table whose columns broadcast to a matrix [column, row] into one with a row for each element.

    The result goes through those `rows` one by one, or with None through the matrix's columns.
    """

    def flat(column: Array) -> Array:
        if is_nones(column):
            return nones(shape[0] * shape[1])
        if column.size == 1:
            return np.repeat(column, shape[0] * shape[1])
        if column.ndim == 1:
            return np.tile(column, shape[0]) if rows is None else np.repeat(column[rows], shape[0])
        return (column if rows is None else column.T[rows]).ravel()

    return matrices.map(flat)


def _take(
    index: Array | slice, time: Array, order: Array, bits: Array, packed: Array | None
) -> tuple[Array, Array, Array, Array | None]:
    def taken(matrix: Array) -> Array:
        return matrix[:, index] if isinstance(index, slice) else matrix.take(index, axis=1)

    return time[index], order[index], taken(bits), None if packed is None else taken(packed)


def sort_rows(
    shape: Array, time: Array, order: Array, bits: Array, packed: Array | None
) -> tuple[Array, tuple[Array, Array, Array, Array, Array | None]]:
    """Sorts rows into runs by `shape`. Returns each run's shape, and a `Block`'s other fields."""
    index = arrange(shape, time, order)
    shape = shape[index]
    edges = edges_of(changes(shape))
    return shape[edges[:-1]], (edges, *_take(index, time, order, bits, packed))


def block_of(samples: Samples, thing_of: Array | None = None) -> Block:
    """Builds a block of one column from samples that are sorted by series, time and order.

    Without `thing_of`, which is by series, the block is only fit to be reduced.
    """
    edges = edges_of(changes(samples.series, samples.kind))
    series, kinds = samples.series[edges[:-1]], samples.kind[edges[:-1]]
    packed = None if is_nones(samples.packed) else samples.packed[None]
    rows = samples.time, samples.order, samples.bits[None], packed
    return Block(series if thing_of is None else thing_of[series], series[None], kinds[None], edges, *rows)


def samples_of(blocks: Iterable[Block], *, by_arrival: bool = False) -> Samples:
    samples = Samples.concat([block.samples(by_arrival=by_arrival) for block in blocks])
    return samples.by_arrival() if by_arrival else samples


def samples_by_series(blocks: Sequence[Block]) -> Samples:
    """Returns the samples sorted by series, time and order. One block's long runs are moved whole."""
    if len(blocks) != 1 or not has_long_runs(block := blocks[0]):
        return samples_of(blocks).by_series()
    column, run = np.nonzero(block.kinds != ABSENT)
    index = np.argsort(block.series[column, run])
    column, run = column[index], run[index]
    if not changes(series := block.series[column, run]).all():
        return samples_of(blocks).by_series()
    sizes = sizes_of(block.edges)[run]
    rows = spread(block.edges[run], sizes)
    places = rows + (column * len(block.time)).repeat(sizes)
    packed = nones(len(rows)) if block.packed is None else block.packed.take(places)
    own = block.kinds[column, run].repeat(sizes), block.bits.take(places), packed
    return Samples(*own, series.repeat(sizes), block.time[rows], block.order[rows])


def has_long_runs(block: Block) -> bool:
    return len(block.time) >= _LONG_RUN * len(block.things)


def join(blocks: Iterable[Block], *, all_of_them: bool = False) -> list[Block]:
    """Returns the same samples in few blocks with long runs."""
    kept: list[Block] = []
    by_width: defaultdict[int, list[Block]] = defaultdict(list)
    for block in blocks:
        (kept if has_long_runs(block) and not all_of_them else by_width[len(block.bits)]).append(block)
    return kept + [_join(group) if len(group) > 1 else group[0] for group in by_width.values()]


def _join(blocks: list[Block]) -> Block:
    unlike = {id(block.series): block for block in blocks}  # those that share it have the same runs
    things, series, kinds = _joined(unlike.values(), "things", "series", "kinds")
    time, order, bits = _joined(blocks, "time", "order", "bits")
    packed = None
    if any(block.packed is not None for block in blocks):
        packed = np.hstack([np.empty(b.bits.shape, object) if b.packed is None else b.packed for b in blocks])
    shape, runs = _shapes(series, kinds)
    ends = np.cumsum([len(block.things) for block in unlike.values()])
    shapes = dict(zip(unlike, np.split(shape, ends[:-1]), strict=True))
    shape = np.concatenate([block.per_row(shapes[id(block.series)]) for block in blocks])
    _, rows = sort_rows(shape, time, order, bits, packed)
    return Block(things[runs], series[:, runs], kinds[:, runs], *rows)


def _joined(blocks: Collection[Block], *fields: str) -> list[Array]:
    return [np.concatenate([getattr(block, field) for block in blocks], axis=-1) for field in fields]


def _shapes(series: Array, kinds: Array) -> tuple[Array, Array]:
    """Numbers the runs so that equal columns give equal numbers. Also returns one run for each number."""
    levels, shape = ranks(series[0])  # the first series mostly tells them apart
    runs = np.empty(len(levels), np.int64)
    runs[shape] = np.arange(len(shape))
    if all((each.T[runs[shape]] == each.T).all() for each in (series, kinds)):
        return shape, runs
    signature = series * 8 + kinds
    ranked = np.arange(len(shape))[arrange(*signature)]
    firsts = changes(*signature[:, ranked])
    shape[ranked] = np.cumsum(firsts) - 1
    return shape, ranked[firsts]
