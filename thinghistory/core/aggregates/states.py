"""`duration` and `starts`: the seconds in each state, and how often each was entered from another."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count, islice
from typing import Annotated, Any, ClassVar, Self

import attrs
import msgpack
import numpy as np

from thinghistory.core.aggregates.aggregate import Aggregate, Context, Rules, Totals
from thinghistory.core.aggregates.carrying import Carrying, Contributions, Stateful
from thinghistory.core.aggregates.cells import Cells, Groups, Repeats
from thinghistory.core.aggregates.held import held_after, held_before
from thinghistory.core.aggregates.readings import Readings, previous
from thinghistory.core.checks import MAX_NAME_BYTES
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, changes, edges_of, endings, ranks, sizes_of
from thinghistory.core.columnar.samples import Samples, Values
from thinghistory.core.time.instants import EARLIEST, SECOND

MOST_STATES = 100  # that an entry names for one property
_MOST_KEPT = 1000  # in a window's totals. Keeping the first by name gives the same ones in any order.
_REST = b"(other)"

type Tally = dict[bytes, int]  # by the state's name in UTF-8


class _Names:
    """Numbers the names of states as they are met."""

    def __init__(self) -> None:
        self._codes: defaultdict[bytes, int] = defaultdict(count().__next__)

    def __getitem__(self, codes: Array) -> Array:
        """Returns each code's name, and None for -1."""
        return np.asarray(np.fromiter([*self._codes, None], object)[codes])

    def code(self, names: Iterable[bytes | None]) -> Array:
        return np.fromiter((-1 if name is None else self._codes[name] for name in names), np.int64)

    def code_values(self, own: Values) -> Array:
        """Returns each value's code, or -1 for one that is no state."""
        codes = np.full(len(own), -1)
        for kind in np.flatnonzero(np.bincount(own.kind)).tolist():
            rows = own.kind == kind
            if kind == values.PACKED:
                texts: defaultdict[bytes, int] = defaultdict(count().__next__)
                index = np.fromiter(map(texts.__getitem__, own.packed[rows]), np.int64)
                codes[rows] = self.code(map(_text_name, texts))[index]
            elif kind in (values.INT, values.UINT, values.BOOL):
                levels, index = ranks(own.bits[rows])
                names = (str(each).lower().encode() for each in values.typed(kind, levels).tolist())
                codes[rows] = self.code(names)[index]
        return codes


def _text_name(packed: bytes) -> bytes | None:
    if not isinstance(text := msgpack.unpackb(packed, strict_map_key=False), str):
        return None
    return name if len(name := text.encode()) <= MAX_NAME_BYTES else _REST


def _is_state(own: Values) -> Array:
    return _Names().code_values(own) >= 0


def _added(tally: Tally | None, other: Tally | None, sign: int = 1) -> Tally | None:
    if not other or not (tally or sign < 0):
        return tally or other
    total = dict(tally or ())
    for name, amount in other.items():
        total[name] = total.get(name, 0) + sign * amount
    return _at_most({name: amount for name, amount in total.items() if amount}, _MOST_KEPT) or None


def _at_most(tally: Tally, most: int, key: Callable[[bytes], Any] | None = None) -> Tally:
    """Keeps the first states in the order of `key`, and adds the rest together."""
    if len(tally) <= most or len(names := sorted(tally.keys() - {_REST}, key=key)) <= most:
        return tally
    kept = {name: tally[name] for name in names[:most]}
    return kept | {_REST: sum(tally.values()) - sum(kept.values())}


_add: Any = np.frompyfunc(_added, 2, 1)
_subtract: Any = np.frompyfunc(lambda tally, other: _added(tally, other, -1), 2, 1)


@attrs.define(eq=False, slots=False)
class _Tallies(Contributions):
    """Its `amount` is 0, or NaN if the tally is unknown."""

    tally: Annotated[Array, None]

    @classmethod
    def counted(cls, edges: Array, codes: Array, amounts: Array, names: _Names) -> Self:
        """Returns the sum of the amounts for each state, in each group of rows."""
        tallies, rows = cls.blank(len(edges) - 1), np.flatnonzero((codes >= 0) & (amounts > 0))
        if len(rows):
            width, group = int(codes.max()) + 1, np.arange(len(tallies)).repeat(sizes_of(edges))
            pairs, index = ranks(group[rows] * width + codes[rows])
            np.add.at(sums := np.zeros(len(pairs), np.uint64), index, amounts[rows].astype(np.uint64))
            items = zip(names[pairs % width].tolist(), sums.tolist(), strict=True)
            own = edges_of(changes(pairs // width))
            found = (_at_most(dict(islice(items, size)), _MOST_KEPT) for size in sizes_of(own).tolist())
            tallies.tally[pairs[own[:-1]] // width] = np.fromiter(found, object)
        return tallies

    def summed(self, groups: Groups | Repeats) -> Self:
        amount, basis = groups.total(np.add, self.amount), groups.total(np.minimum, self.basis)
        return type(self)(amount, basis, groups.total(_add, self.tally))

    def minus(self, other: Self) -> Self:
        return attrs.evolve(super().minus(other), tally=_subtract(self.tally, other.tally))

    def results(self, convert: Callable[[int], float]) -> Array:
        """Packs each known tally, with its largest states by name."""

        def packed(tally: Tally) -> bytes:
            tally = _at_most(tally, MOST_STATES, lambda name: (-tally[name], name))
            return bytes(msgpack.packb({name.decode(): convert(tally[name]) for name in sorted(tally)}))

        results, rows = np.empty(len(self), object), self.tally.astype(bool) & ~np.isnan(self.amount)
        results[rows] = np.fromiter(map(packed, self.tally[rows]), object)
        return results


class _ByState[T: _Tallies](Aggregate[T]):
    by_state = True

    def of_key(self, key: str) -> tuple[str, Self] | None:
        """A name in brackets may hold the suffix itself."""
        at = key.find(self.suffix, max(key.find("]."), 0) if key.startswith("[") else 0)
        return (key[:at], self) if at >= 0 else None


@attrs.define(eq=False, slots=False)
class Stays(_Tallies):
    """The nanoseconds in each state, up to the window's last sample."""

    STORED_AS: ClassVar = {"amount": "stays_known", "basis": "stays_basis", "tally": "stays"}


class Duration(_ByState[Stays], Carrying[Stays]):
    name, suffix, totals, holds = "duration", ".Duration.", Stays, True

    def contribute(self, readings: Readings, groups: Groups, rules: Rules) -> Stays:
        names, (held, basis) = _Names(), held_before(readings, groups, rules)
        codes = readings.previous(names.code_values(readings.samples), names.code_values(readings.before))
        return attrs.evolve(Stays.counted(groups.edges, codes, held, names), basis=basis)

    def finish(self, cells: Cells, context: Context) -> Array:
        names, own, edges = _Names(), cells.totals.get(Stays), np.arange(len(cells) + 1)
        rest = Stays.counted(edges, names.code_values(cells), context.shared(held_after, cells), names)
        return attrs.evolve(own, tally=_add(own.tally, rest.tally)).results(lambda ns: ns / SECOND)


@attrs.define(eq=False, slots=False)
class Entered(_Tallies):
    STORED_AS: ClassVar = {"amount": "starts_known", "basis": "starts_basis", "tally": "starts"}


@attrs.define(eq=False, slots=False)
class LastState(Totals):
    STORED_AS: ClassVar = {"name": "state", "time": "state_time", "unknown": "state_unknown"}

    name: Annotated[Array, None]
    time: Annotated[Array, EARLIEST]
    unknown: Annotated[Array, False]  # whether a later one may have been lost


@attrs.frozen(eq=False)
class _Steps:
    """For each reading: the code of the state that it enters or -1, and its `Contributions`."""

    entered: Array
    names: _Names
    known: Contributions


class Starts(_ByState[Entered], Stateful[Entered, LastState]):
    """A value that is no state, such as None, is passed over."""

    name, suffix, totals, carry, additive = "starts", ".Starts.", Entered, LastState, True

    def advance(self, readings: Readings, carry: LastState, rules: Rules) -> tuple[_Steps, None]:
        names, size = _Names(), len(readings.samples)
        codes = names.code_values(readings.samples)
        steps = _Steps(np.full(size, -1), names, Contributions.blank(size))
        if len(rows := np.flatnonzero(codes >= 0)):
            codes, own = codes[rows], readings.samples[rows]
            firsts, lasts = changes(own.series), endings(own.series)
            last = carry[own.series[firsts]]
            before = previous(codes, firsts, names.code(last.name))
            steps.entered[rows] = np.where((before >= 0) & (before != codes), codes, -1)
            steps.known.basis[rows] = previous(own.time, firsts, last.time)
            steps.known.amount[rows[firsts][last.unknown]] = np.nan
            carry.put(own.series[lasts], LastState(names[codes[lasts]], own.time[lasts], np.zeros(1, bool)))
        return steps, None

    def contribute(self, readings: Readings, groups: Groups, rules: Rules) -> Entered:
        steps = readings.contributions[Entered]
        own = Entered.counted(groups.edges, steps.entered, np.ones(len(steps.entered), int), steps.names)
        known = steps.known.summed(groups)
        return Entered(known.amount, known.basis, own.tally)

    def finish(self, cells: Cells, context: Context) -> Array:
        return cells.totals.get(Entered).results(int)

    def needs_past(self, readings: Readings) -> Array:
        needs = ~_is_state(readings.before)
        if needs.any():
            needs &= np.logical_or.reduceat(_is_state(readings.samples), readings.edges[:-1])
        return needs

    def judge(self, samples: Samples, rules: Rules, backward: bool) -> tuple[Array, Array]:
        return (states := _is_state(samples)), states

    def matters(self, carry: LastState, late: Samples) -> Array:
        return _is_state(late)

    def mark_unknown(self, carry: LastState, series: Array, lost_since: Callable[[Array], Array]) -> None:
        carry.unknown[series] = lost_since(carry.time[series])
