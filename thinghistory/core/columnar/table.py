"""Tables: attrs classes whose fields are numpy columns of one length.

A column is declared as `Array`, whose blank rows hold the int 0, or as `Annotated[Array, blank]`, which also
sets its dtype. A column may be another table.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self

import attrs
import numpy as np

from thinghistory.core.columnar.arrays import Array

_NONE = np.empty(1, object)
_NONES = np.broadcast_to(_NONE, sys.maxsize // 16)


def nones(count: int) -> Array:
    """Returns a read-only column of `None` that takes no memory, and that tables copy in no time.

    Most values are numbers and have no packed form, and a real object column costs as much as five others.
    """
    return _NONES[:count]


def is_nones(column: Array) -> bool:
    return column.base is _NONE


class Table:
    """The base of all tables. Only `put` changes one; the other methods return a new one."""

    @classmethod
    @cache
    def _fills(cls) -> dict[str, Any]:
        """Returns each declared column's blank value, or its class if it is a table."""
        declared = {field.name: field.type for field in attrs.fields(cls)} if attrs.has(cls) else {}
        return {name: 0 if t is Array else getattr(t, "__metadata__", [t])[0] for name, t in declared.items()}

    @classmethod
    def from_columns(cls, columns: dict[str, Any]) -> Self:
        table = object.__new__(cls)
        table.__dict__ = columns
        return table

    @classmethod
    def blank(cls, count: int = 0) -> Self:
        return cls.from_columns({name: _blank(fill, count) for name, fill in cls._fills().items()})

    @classmethod
    def of(cls, wider: Self) -> Self:
        """Returns a subclass's table with only the columns of this class. It shares their memory."""
        return (
            wider
            if type(wider) is cls
            else cls.from_columns({name: vars(wider)[name] for name in cls._fills()})
        )

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """Returns the rows of all the tables, in the columns of this class."""
        tables = [table for table in tables if len(table)] or tables[:1] or [cls.blank()]
        first = cls.of(tables[0])
        if len(tables) == 1:
            return first
        return cls.from_columns(
            {name: _join([vars(table)[name] for table in tables]) for name in vars(first)}
        )

    def __len__(self) -> int:
        for column in self.__dict__.values():
            return len(column)
        return 0

    def __getitem__(self, rows: Array | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = slice(None) if rows.all() else np.flatnonzero(rows)
        if isinstance(rows, slice):
            return self.from_columns({name: column[rows] for name, column in self.__dict__.items()})
        return self.map(lambda column: nones(len(rows)) if is_nones(column) else column.take(rows, axis=0))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in vars(self).values())

    def map(self, convert: Callable[[Array], Array]) -> Self:
        """Returns a table with `convert` applied to each column."""
        columns = self.__dict__.items()
        return self.from_columns(
            {n: c.map(convert) if isinstance(c, Table) else convert(c) for n, c in columns}
        )

    def copy(self) -> Self:
        return self.map(np.ndarray.copy)

    def put(self, rows: Array, source: Self) -> None:
        """Overwrites those rows with the rows of `source`."""
        for name, column in vars(self).items():
            if isinstance(column, Table):
                column.put(rows, vars(source)[name])
            else:
                column[rows] = vars(source)[name]

    def blank_like(self, count: int) -> Self:
        """Returns blank rows that have the same nested tables and widths as this table."""
        fills = self._fills()
        return self.from_columns(
            {
                name: c.blank_like(count)
                if isinstance(c, Table)
                else np.full((count, *c.shape[1:]), fills[name], c.dtype)
                for name, c in vars(self).items()
            }
        )

    def grown(self, size: int) -> Self:
        """Returns this table with at least `size` rows, for a table that is indexed by id."""
        return (
            self if size <= len(self) else self.concat([self, self.blank_like(size + size // 4 - len(self))])
        )


class Bundle(Table):
    """Tables of one length, each found by its class. It holds whatever a recipe's aggregates need."""

    def __init__(self, *tables: Table) -> None:
        for table in tables:
            self.set(table)

    def get[T: Table](self, kind: type[T]) -> T:
        table: T = vars(self)[kind.__name__]
        return table

    def set(self, table: Table) -> None:
        vars(self)[type(table).__name__] = table

    def tables(self) -> list[Any]:
        return list(vars(self).values())


def _blank(fill: Any, count: int) -> Any:
    return fill.blank(count) if isinstance(fill, type) else np.full((count, *np.shape(fill)), fill)  # type: ignore[attr-defined]


def _join(columns: list[Any]) -> Any:
    if isinstance(columns[0], Table):
        return columns[0].concat(columns)
    return nones(sum(map(len, columns))) if all(map(is_nones, columns)) else np.concatenate(columns)
