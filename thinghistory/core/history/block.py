"""Samples in bulk. A block keeps an update's values side by side, so that a time is stored, sorted and put
in its window once for all of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import attrs
import numpy as np

from thinghistory.core.columnar import values
from thinghistory.core.columnar.table import (
    Array,
    Table,
    arrange,
    changes,
    edges_of,
    find,
    is_nones,
    nones,
    ranks,
    sizes_of,
)
from thinghistory.core.columnar.values import ABSENT, FLOAT, PACKED

PAGE_ROWS = 8192
_LONG_RUN = 128  # rows; a block of such runs gains nothing from being joined to others


@attrs.frozen(eq=False)
class Block:
    """Rows in *runs*. The rows of a run are of one thing, have the same series and kinds in their columns,
    and are sorted by time and then by order. `order` numbers the updates as they arrived; the values of one
    update may lie in several blocks. A block is never empty and never changed."""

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
        """The cells as floats. A cell that is not a number is not finite."""
        if (self.kinds == FLOAT).all():
            return self.bits.view(np.float64)
        return values.numbers(self.per_row(self.kinds), self.bits)

    def rows(self, index: Array | slice) -> Block:
        """The rows at an ascending, non-empty index."""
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
        """Each run's latest row."""
        rows = _take(self.edges[1:] - 1, self.time, self.order, self.bits, self.packed)
        return Block(self.things, self.series, self.kinds, np.arange(len(self.edges)), *rows)

    def where(self, keep: Array) -> list[Block]:
        return [self] if keep.all() else [self.rows(np.flatnonzero(keep))] if keep.any() else []

    def between(self, start: int, end: int) -> list[Block]:
        if start <= self.time[self.edges[:-1]].min() and self.time[self.edges[1:] - 1].max() < end:
            return [self]
        return self.where((self.time >= start) & (self.time < end))

    def pick(self, wanted: Array) -> list[Block]:
        """Only the cells marked in `wanted` [column, run]. Others that must stay are marked absent."""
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

    def samples(self, *, by_arrival: bool = False) -> Table:
        """One row per value: column by column, or update by update."""
        columns: dict[str, Array | None] = {
            "series": self.per_row(self.series),
            "time": self.time,
            "order": self.order,
        }
        columns |= {"kind": self.per_row(self.kinds), "bits": self.bits, "packed": self.packed}
        samples = flattened(columns, self.bits.shape, arrange(self.order) if by_arrival else None)
        return samples[samples.kind != ABSENT] if (self.kinds == ABSENT).any() else samples

    def extents(self) -> Table:
        """The stretches of time that the runs cover. A run is cut at its largest gaps, so that one wrong
        timestamp does not make it seem to cover decades."""
        halves = self.time >> 1  # their differences fit in int64
        spans = halves[self.edges[1:] - 1] - halves[self.edges[:-1]]
        cuts = np.ones(len(halves), bool)
        cuts[1:] = (
            np.diff(halves) > self.per_row(np.where(sizes_of(self.edges) > 8, spans // 4, spans // 2))[1:]
        )
        cuts[self.edges[:-1]] = True
        edges = edges_of(cuts)
        run = np.searchsorted(self.edges, edges[:-1], "right") - 1
        return Table(
            thing=self.things[run],
            low=self.series.min(axis=0)[run],
            high=self.series.max(axis=0)[run],
            start=self.time[edges[:-1]],
            end=self.time[edges[1:] - 1] + 1,
            samples=sizes_of(edges) * len(self.bits),
        )


def flattened(
    columns: Mapping[str, Array | None], shape: tuple[int, ...], rows: Array | slice | None
) -> Table:
    """A table of the cells of a matrix [column, row]: those `rows` one by one, or else column by column. Each
    of `columns` has a value for each cell, for each row, or one for all."""

    def flat(column: Array | None) -> Array:
        if column is None:
            return nones(shape[0] * shape[1])
        if column.size == 1:
            return np.repeat(column, shape[0] * shape[1])
        if column.ndim == 1:
            return np.tile(column, shape[0]) if rows is None else np.repeat(column[rows], shape[0])
        return (column if rows is None else column.T[rows]).ravel()

    return Table(**{name: flat(column) for name, column in columns.items()})


def _take(
    index: Array | slice, time: Array, order: Array, bits: Array, packed: Array | None
) -> tuple[Array, Array, Array, Array | None]:
    def cells(matrix: Array) -> Array:
        return matrix[:, index] if isinstance(index, slice) else matrix.take(index, axis=1)

    return time[index], order[index], cells(bits), None if packed is None else cells(packed)


def sort_rows(
    shape: Array, time: Array, order: Array, bits: Array, packed: Array | None
) -> tuple[Array, tuple[Array, Array, Array, Array, Array | None]]:
    """Puts rows in runs by their `shape` number. Gives each run's number, and a `Block`'s other fields."""
    index = arrange(shape, time, order)
    shape = shape[index]
    edges = edges_of(changes(shape))
    return shape[edges[:-1]], (edges, *_take(index, time, order, bits, packed))


def from_samples(samples: Table, thing_of: Array) -> Block:
    """A block of one column, with the rows of samples that are sorted by series, time and order."""
    edges = edges_of(changes(samples.series, samples.kind))
    series, kinds = samples.series[edges[:-1]], samples.kind[edges[:-1]]
    packed = None if is_nones(samples.packed) else samples.packed[None]
    rows = samples.time, samples.order, samples.bits[None], packed
    return Block(thing_of[series], series[None], kinds[None], edges, *rows)


def samples_of(blocks: Iterable[Block], *, by_arrival: bool = False) -> Table:
    samples = Table.concat(
        [block.samples(by_arrival=by_arrival) for block in blocks] or [values.no_samples()]
    )
    return samples.sorted("order", "series") if by_arrival else samples


def has_long_runs(block: Block) -> bool:
    return len(block.time) >= _LONG_RUN * len(block.things)


def join(blocks: Iterable[Block], *, all_of_them: bool = False) -> list[Block]:
    """The same samples in few blocks with long runs."""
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
    """Numbers the runs so that those with the same columns are equal, and gives one run for each number.
    The first series mostly tells them apart."""
    levels, shape = ranks(series[0])
    runs = np.empty(len(levels), np.int64)
    runs[shape] = np.arange(len(shape))
    if all((each.T[runs[shape]] == each.T).all() for each in (series, kinds)):
        return shape, runs
    signature = series * 8 + kinds
    ranked = np.arange(len(shape))[arrange(*signature)]
    firsts = changes(*signature[:, ranked])
    shape[ranked] = np.cumsum(firsts) - 1
    return shape, ranked[firsts]
