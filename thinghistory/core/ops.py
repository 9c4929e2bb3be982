"""The operations: every change of a recorder's state, as a value for `State.apply`.

`now` is the recorder's monotonic time, which goes on across restarts; `wall` is the time of day.
"""

from collections.abc import Sequence

import attrs

from thinghistory.core.catalog import Define
from thinghistory.core.columnar.table import Table
from thinghistory.core.delivery.feed import FeedState
from thinghistory.core.delivery.ring import EntryRange, Ring
from thinghistory.core.descriptions import Describe
from thinghistory.core.entries.entries import Entries
from thinghistory.core.history.block import Block
from thinghistory.core.history.losses import Losses
from thinghistory.core.history.parts import Part
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.instants import LIMIT
from thinghistory.core.time.spans import Spans


@attrs.frozen(eq=False)
class Records:
    """Adds raw records from the journal, which has been read up to `position` (file number, offset)."""

    data: bytes
    first_order: int
    position: tuple[int, int] | None
    now: int
    wall: int
    recovered: bool = False  # they came in the moments after `wall`, not before it


@attrs.frozen(eq=False)
class Extend:
    """Adds the samples of an `extend`."""

    blocks: list[Block]
    now: int
    wall: int


@attrs.frozen
class Remember:
    """Marks an idempotency key as used."""

    key: str
    now: int


@attrs.frozen(eq=False)
class Close:
    """Closes a feed's due windows or updates. Each delivery is (token, first sequence, first row, count)."""

    feed: int
    which: Table  # the windows or the updates
    entries: Entries
    deliveries: list[tuple[str, int, int, int]]
    now: int = 0
    wall: int = LIMIT  # in earlier releases, values held to the end of each window that closed


@attrs.frozen(eq=False)
class Register:
    """Adds or replaces a registration, with its feed's first state and its first entries."""

    token: str
    id: str
    things: tuple[str, ...]
    parameters: HistoryParameters
    feed: int
    seed: FeedState | None  # None if it stays with its feed
    first_sequence: int
    entries: list[Entries | EntryRange]
    now: int
    # If it becomes persistent, its handed and cleared positions and its uncleared entries:
    backlog: tuple[int, int, list[EntryRange]] | None = None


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
    """Resumes a recorder that was closed for `away` plus `skipped` nanoseconds.

    `now` has advanced by `away` alone, a day at most. A device with no clock battery may seem to have been
    away since 1970 again and again, and `now` would overflow.
    """

    away: int
    now: int
    wall: int
    skipped: int = 0


LoggedOp = (
    Define
    | Records
    | Extend
    | Remember
    | Close
    | Register
    | Unregister
    | Positions
    | DeleteThing
    | Reopen
    | Describe
)

# The operations below are upkeep. They are not logged, since recovery does without them or finds them again.


@attrs.frozen
class Evict:
    """Evicts from a history in memory, down to `limit` bytes."""

    limit: int


@attrs.frozen
class Freeze:
    """Starts a checkpoint: keeps the history's recent parts from being merged while they are written."""

    now: int
    wall: int


@attrs.frozen(eq=False)
class Compact:
    """Replaces parts of the history with compressed ones, and records what was evicted or found damaged."""

    old: Sequence[Part]
    new: Sequence[Part]
    losses: Losses = attrs.Factory(Losses)


@attrs.frozen(eq=False)
class MarkDamaged:
    """Records that a damaged log may have held samples in these spans."""

    spans: Spans


@attrs.frozen(eq=False)
class Spill:
    """Replaces a ring's entries with their copies in backlog files."""

    ring: Ring
    ranges: list[EntryRange]


@attrs.frozen
class Expire:
    """Drops a consumer's entries that are older than its `max_age`."""

    token: str
    wall: int


@attrs.frozen
class DropHistory:
    """Frees the history of a closed recorder, whose things and consumers may live on."""


Op = LoggedOp | Evict | Freeze | Compact | MarkDamaged | Spill | Expire | DropHistory
