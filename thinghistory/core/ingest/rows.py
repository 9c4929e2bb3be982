"""The table in which many updates, of one thing or of many, are handed to the recorder."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
from numpy.typing import ArrayLike


@attrs.frozen(eq=False)
class Rows:
    """One update per row.

    `times` holds `datetime64` values or epoch seconds. Each column is as long as `times`: a numeric, bool,
    text or object array, or a list. In a `numpy.ma.MaskedArray`, a masked cell is no value. `things` is the
    thing of every row, or a list of things into which `thing_index` points for each row.
    """

    things: str | Sequence[str]
    times: ArrayLike
    columns: Mapping[str, Any]
    thing_index: ArrayLike | None = None
