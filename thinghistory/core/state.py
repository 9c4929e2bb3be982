"""All that a recorder knows. It changes by `apply`, in the same way live and in recovery."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thinghistory.core import ops
from thinghistory.core.catalog import Catalog, Define
from thinghistory.core.columnar.table import Array, distinct
from thinghistory.core.columnar.values import ABSENT
from thinghistory.core.delivery.ring import Parcel
from thinghistory.core.delivery.window_feed import WindowFeed
from thinghistory.core.history.block import Block
from thinghistory.core.history.current import Current
from thinghistory.core.history.history import History
from thinghistory.core.history.view import Source
from thinghistory.core.idempotency import UsedKeys
from thinghistory.core.ingest import records
from thinghistory.core.registry import Registry
from thinghistory.core.time.instants import SECOND

_UNFOLDED = 5 * SECOND  # far longer than records wait in the journal


class State:
    def __init__(self, catalog: Catalog | None = None) -> None:
        self.catalog = catalog or Catalog()
        self.current = Current()
        self.history = History()
        self.registry = Registry(self.catalog)
        self.keys = UsedKeys()
        self.next_order = 0
        self.position = (0, 0)  # in the journal
        self.now = self.wall = 0  # when the recorder was last known to run
        self.largest_merge = 1 << 24  # bytes of history in memory; a larger merge would hold a writer up
        self.samples = 0  # ever recorded

    @property
    def source(self) -> Source:
        return Source(self.history, self.catalog)

    def existing(self, patterns: Sequence[str]) -> Array:
        """The things that match and have a value."""
        series = self.catalog.series_of(self.catalog.matching(patterns))
        series = series[self.current.covering(self.catalog.series_count).kind[series] != ABSENT]
        return distinct(self.catalog.series.thing[series])

    def remembers(self, key: str, now: int) -> bool:
        return self.keys.has(key, now)

    def apply(self, op: ops.Op) -> None:
        match op:
            case ops.Records():
                self.position = (op.position[0], op.position[1]) if op.position else self.position
                self._absorb(records.parse(op.data, self.catalog, op.first_order), op)
            case ops.Extend():
                known = [block for block in op.blocks if block.series.max() < self.catalog.series_count]
                self._absorb(known, op)
            case ops.Close():
                self.registry.close(op)
            case ops.Positions():
                self._move(op)
            case Define():
                self.catalog.define(op)
                self.registry.admit(op)
            case ops.Register():
                self.registry.register(op)
            case ops.Unregister():
                self.registry.unregister(op.token)
            case ops.DeleteThing():
                self._delete(op.thing)
            case ops.Remember():
                self.keys.add(op.key, op.now)
            case ops.Reopen():
                self._reopen(op)

    def _absorb(self, blocks: list[Block], op: ops.Records | ops.Extend) -> None:
        self.now, self.wall = op.now, op.wall
        wall = op.wall + _UNFOLDED * (isinstance(op, ops.Records) and op.recovered)
        self.next_order = max([self.next_order, *(int(block.order.max()) + 1 for block in blocks)])
        blocks = [part for block in blocks for part in block.pick(self.catalog.series.live[block.series])]
        if blocks:
            self.samples += sum(block.bits.size for block in blocks)
            self.current.absorb(blocks, wall)
            self.history = self.history.plus(blocks, self.largest_merge)
            for feed in self.registry.feeds.values():
                feed.absorb(blocks, op.now, self.source)

    def _move(self, op: ops.Positions) -> None:
        if registration := self.registry.registrations.get(op.token):
            ring, registration.used = registration.ring, op.now
            ring.handed = max(ring.handed, op.handed)
            ring.last = max(ring.last, ring.handed)  # the entries' own record may have been damaged
            ring.clear(op.cleared)

    def _delete(self, thing: int) -> None:
        self.registry.delete_thing(thing)
        self.current.forget(self.catalog.series_of([thing]))
        self.catalog.delete(thing)
        self.history = self.history.without(self.catalog.series.live)

    def _reopen(self, op: ops.Reopen) -> None:
        self.now, self.wall = op.now, op.wall
        for registration in list(self.registry.registrations.values()):
            registration.used = min(registration.used + op.away, op.now)
            if not registration.feed.persistent:  # it was persistent until it was replaced
                self.registry.unregister(registration.token)
        for feed in self.registry.feeds.values():
            if isinstance(feed, WindowFeed):
                feed.resume(op.now, op.skipped)

    def save(self) -> dict[str, Any]:
        """All but the history, the keys and the closed entries, in values that later changes leave alone."""
        current = self.current.samples
        return {
            "catalog": self.catalog.dump(),
            "current": current[np.flatnonzero(current.kind != ABSENT)],
            "registry": self.registry.save(),
            "numbers": (self.next_order, *self.position, self.now, self.wall, self.samples),
        }

    def copy(self) -> State:
        """With the persistent registrations only. Changing either leaves the other alone."""
        parcels = {token: list(each.ring.parcels) for token, each in self.registry.registrations.items()}
        other = State.load(self.save(), self.history, self.keys.copy(), parcels)
        other.registry.late = self.registry.late
        return other

    @classmethod
    def load(
        cls, saved: dict[str, Any], history: History, keys: UsedKeys, parcels: dict[str, list[Parcel]]
    ) -> State:
        self = cls(Catalog.load(saved["catalog"]))
        self.current.put(saved["current"])
        self.history, self.keys = history, keys
        self.registry.restore(saved["registry"], parcels)
        self.next_order, file, offset, self.now, self.wall, self.samples = saved["numbers"]
        self.position = file, offset
        return self
