"""Every change of a recorder's state, as a value. The log holds these, and recovery applies them again.

`now` is the recorder's monotonic time, which goes on across restarts; `wall` is the time of day.
"""

from typing import Any

import attrs

from thinghistory.core.catalog import Define
from thinghistory.core.columnar.table import Table
from thinghistory.core.delivery.ring import Parcel
from thinghistory.core.entries.entries import Entries
from thinghistory.core.history.block import Block
from thinghistory.core.parameters import HistoryParameters


@attrs.frozen(eq=False)
class Records:
    """Raw records from the journal, which has been taken up to `position`: a file's number and an offset."""

    data: bytes
    first_order: int
    position: tuple[int, int] | None
    now: int
    wall: int
    recovered: bool = False  # they came in the moments after `wall`, not before it


@attrs.frozen(eq=False)
class Extend:
    blocks: list[Block]
    now: int
    wall: int


@attrs.frozen
class Remember:
    """An idempotency key, and when it was used."""

    key: str
    now: int


@attrs.frozen(eq=False)
class Close:
    """A feed's closed windows, and who gets which entries: (token, first sequence, first row, count)."""

    feed: int
    keys: Table
    entries: Entries
    deliveries: list[tuple[str, int, int, int]]


@attrs.frozen(eq=False)
class Register:
    """A new or replaced registration, the state that its feed starts from, and its first entries."""

    token: str
    id: str
    things: tuple[str, ...]
    parameters: HistoryParameters
    feed: int
    seed: dict[str, Any] | None
    first_sequence: int
    entries: list[Any]  # each an `Entries`, or a parcel that is on disk
    now: int
    # Its handed and cleared positions and its entries, as it becomes persistent:
    backlog: tuple[int, int, list[Parcel]] | None = None


@attrs.frozen
class Unregister:
    token: str


@attrs.frozen
class Positions:
    token: str
    handed: int
    cleared: int
    now: int


@attrs.frozen
class DeleteThing:
    thing: int


@attrs.frozen
class Reopen:
    """The recorder was opened again, `away` and `skipped` nanoseconds after it was last known to run.

    `now` has gone on by `away` alone, a day at most. A device with no clock of its own may seem to have been
    away since 1970 again and again, and `now` would overflow.
    """

    away: int
    now: int
    wall: int
    skipped: int = 0


Op = Define | Records | Extend | Remember | Close | Register | Unregister | Positions | DeleteThing | Reopen
