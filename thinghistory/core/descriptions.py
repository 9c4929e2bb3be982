"""Descriptions of properties: their unit, their kind and the range of their valid numbers."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Annotated, Any

import attrs
import numpy as np

from thinghistory.core import checks
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar import values
from thinghistory.core.columnar.arrays import Array, arrange, distinct
from thinghistory.core.columnar.table import Table
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.globs import PatternIndex, matches
from thinghistory.core.history.block import Block, block_of
from thinghistory.core.messages import brief

KINDS = "gauge", "meter", "resetting_meter", "amount", "state", "angle"


def _valid_range(value: Any, field: str) -> list[float | None]:
    ends = list(value) if isinstance(value, list | tuple) else []
    if len(ends) != 2 or not all(
        e is None or (isinstance(e, Real) and not isinstance(e, bool)) for e in ends
    ):
        raise InvalidTypeError("must be two numbers, the lowest and the highest", field, brief(value))
    if any(end != end for end in ends):
        raise InvalidValueError("must not have NaN", field)
    low, high = (
        None if end in (None, far) else end for end, far in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if any(end is not None and abs(end) > np.finfo(float).max.item() for end in (low, high)):
        raise InvalidValueError("must have room for a finite number", field, brief(value))
    if low is not None and high is not None and low > high:
        raise InvalidValueError(f"is upside down: its lowest, {low}, is above its highest, {high}", field)
    return [
        end if end is None or (type(end) is int and abs(end) < 2**53) else float(end) for end in (low, high)
    ]


FIELDS: dict[str, checks.Check] = {
    "unit": checks.name,
    "kind": partial(checks.one_of, known=KINDS),
    "valid": _valid_range,
}


@attrs.frozen
class Describe:
    """Sets fields of the properties that match, of the things that match. A field of None is cleared."""

    things: Sequence[str]
    properties: Sequence[str]
    fields: dict[str, Any]

    @staticmethod
    def checked(things: Any, properties: Any, fields: Mapping[str, Any]) -> Describe:
        if not (given := checks.fields(fields, "a description", FIELDS)):
            raise InvalidValueError("needs a unit, a kind or a valid range", "a description")
        given = {name: None if value is None else FIELDS[name](value, name) for name, value in given.items()}
        return Describe(
            [*checks.patterns(things, "things")], [*checks.patterns(properties, "properties")], given
        )

    def to_dict(self) -> dict[str, Any]:
        return {"things": [*self.things], "properties": [*self.properties], **_public(self.fields)}


def _public(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


@attrs.define(eq=False, slots=False)
class _Ranges(Table):
    known: Annotated[Array, False]
    low: Annotated[Array, -np.inf]
    high: Annotated[Array, np.inf]


class Descriptions:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._rules: dict[str, Describe] = {}  # by a number that sorts as they came
        self._things = PatternIndex()
        self._count = 0
        self._ranges: _Ranges | None = None  # by series; None until a rule has a range

    @property
    def rules(self) -> list[Describe]:
        return list(self._rules.values())

    def add(self, new: Describe) -> None:
        """Adds a rule. The earlier ones for the same names lose the fields that it gives."""
        for key in self._things.owners(new.things[0]) if new.things else ():
            old = self._rules[key]
            if (old.things, old.properties) == (new.things, new.properties):
                left = {name: value for name, value in old.fields.items() if name not in new.fields}
                self._rules[key] = attrs.evolve(old, fields=left)
                if not left:
                    self._things.remove(key, self._rules.pop(key).things)
        self._count += 1
        self._rules[key := f"{self._count:020}"] = new
        self._things.add(key, new.things)
        if "valid" in new.fields:
            self._ranges = _Ranges.blank()

    def of(self, thing: str, name: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key in sorted(self._things.owners(thing)):
            if any(matches(pattern, name) for pattern in self._rules[key].properties):
                found |= self._rules[key].fields
        return _public({field: found[field] for field in FIELDS if found.get(field) is not None})

    def screened(self, block: Block) -> list[Block]:
        """Returns the block's samples with each number that is outside its valid range as text."""
        if self._ranges is None:
            return [block]
        ranges, catalog = self._ranges_with(block.series), self._catalog
        low, high = ranges.low[block.series], ranges.high[block.series]
        if not (checked := (np.isfinite(low) | np.isfinite(high)) & (block.kinds < values.BOOL)).any():
            return [block]
        numbers = block.numbers()
        outside = ((numbers < block.per_row(low)) | (numbers > block.per_row(high))) & block.per_row(checked)
        if not (rows := outside.any(axis=0)).any():
            return [block]
        samples = block.rows(np.flatnonzero(rows)).samples().by_series().copy()
        numbers, own = values.numbers(samples.kind, samples.bits), ranges[samples.series]
        bad = ((numbers < own.low) | (numbers > own.high)) & (samples.kind != values.BOOL)
        texts = [values.pack_text(repr(number)) for number in samples[bad].decoded().tolist()]
        samples.kind[bad], samples.bits[bad] = values.PACKED, [*map(len, texts)]
        samples.packed[bad] = np.fromiter(texts, object)
        samples = samples[arrange(samples.series, samples.kind)]  # a run for each kind
        return [*block.where(~rows), block_of(samples, catalog.series.thing)]

    def _ranges_with(self, series: Array) -> _Ranges:
        assert self._ranges is not None
        catalog = self._catalog
        self._ranges = ranges = self._ranges.grown(catalog.series_count)
        for each in distinct(series[~ranges.known[series]]).tolist():
            thing, name = catalog.series.thing[each], catalog.series.name[each]
            low, high = self.of(catalog.thing_names[thing], catalog.property_names[name]).get(
                "valid", (None, None)
            )
            ranges.low[each], ranges.high[each] = (
                -np.inf if low is None else low,
                np.inf if high is None else high,
            )
            ranges.known[each] = True
        return ranges
