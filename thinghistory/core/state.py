"""A recorder's state. Only `apply` changes its history, in the same way live and in recovery."""

from collections.abc import Sequence
from typing import assert_never

import attrs
import numpy as np

from thinghistory.core import ops
from thinghistory.core.catalog import Catalog, Define, SavedCatalog
from thinghistory.core.columnar.arrays import Array, distinct
from thinghistory.core.columnar.values import ABSENT
from thinghistory.core.delivery.ring import EntryRange
from thinghistory.core.delivery.window_feed import WindowFeed
from thinghistory.core.descriptions import Describe, Descriptions
from thinghistory.core.history.block import Block
from thinghistory.core.history.current import Current, CurrentSamples
from thinghistory.core.history.history import SampleHistory
from thinghistory.core.history.present import Present
from thinghistory.core.history.view import HistoryView
from thinghistory.core.idempotency import UsedKeys
from thinghistory.core.ingest import records
from thinghistory.core.registry import Registry, SavedRegistry
from thinghistory.core.time.instants import SECOND

_UNFOLDED = 5 * SECOND  # far longer than records wait in the journal


@attrs.frozen(eq=False)
class SavedState:
    catalog: SavedCatalog
    current: CurrentSamples
    registry: SavedRegistry
    counters: Sequence[int]
    descriptions: Sequence[Describe] = ()


class State:
    def __init__(self, catalog: Catalog | None = None) -> None:
        self.catalog = catalog or Catalog()
        self.current = Current()
        self._history = SampleHistory()
        self.registry = Registry(self.catalog)
        self.descriptions = Descriptions(self.catalog)
        self.idempotency_keys = UsedKeys()
        self.next_order = 0
        self.position = (0, 0)  # in the journal
        self.now = self.wall = 0  # when the recorder was last known to run
        self.largest_merge = 1 << 24  # bytes of history in memory; a larger merge would hold a writer up
        self.samples = 0  # ever recorded

    @property
    def history(self) -> SampleHistory:
        return self._history

    def view(self, now: int, wall: int) -> HistoryView:
        return HistoryView(self._history, self.catalog, Present(now, wall, self.current, self.catalog))

    def existing(self, patterns: Sequence[str]) -> Array:
        """Returns the things that match and have a value."""
        series = self.catalog.series_of(self.catalog.matching(patterns))
        series = series[self.current.covering(self.catalog.series_count).kind[series] != ABSENT]
        return distinct(self.catalog.series.thing[series])

    def apply(self, op: ops.Op) -> None:
        match op:
            case ops.Records():
                self.position = (op.position[0], op.position[1]) if op.position else self.position
                self._absorb(records.parse(op.data, self.catalog, op.first_order), op)
            case ops.Extend():
                known = [block for block in op.blocks if block.series.max() < self.catalog.series_count]
                self._absorb(known, op)
            case ops.Close():
                self.registry.close(op, self.view(op.now, op.wall).present)
            case ops.Positions():
                self._move(op)
            case Define():
                self.catalog.define(op)
                self.registry.admit(op)
            case Describe():
                self.descriptions.add(op)
            case ops.Register():
                self.registry.register(op)
            case ops.Unregister():
                self.registry.unregister(op.token)
            case ops.DeleteThing():
                self._delete(op.thing)
            case ops.Remember():
                self.idempotency_keys.add(op.key, op.now)
            case ops.Reopen():
                self._reopen(op)
            case ops.Evict():
                self._history = self._history.within(op.limit)
            case ops.Freeze():
                self.now, self.wall = op.now, op.wall
                self._history = SampleHistory(self._history.parts, (), self._history.losses)
            case ops.Compact():
                self._history = self._history.compacted(op.old, op.new, op.losses)
            case ops.MarkDamaged():
                self._history = attrs.evolve(self._history, losses=self._history.losses.with_damage(op.spans))
            case ops.Spill():
                op.ring.swap(op.ranges)
            case ops.Expire():
                registration = self.registry.registrations[op.token]
                registration.trimmed(registration.ring, op.wall)
            case ops.DropHistory():
                self._history = SampleHistory()
            case _:
                assert_never(op)

    def _absorb(self, blocks: list[Block], op: ops.Records | ops.Extend) -> None:
        self.now, self.wall = op.now, op.wall
        wall = op.wall + _UNFOLDED * (isinstance(op, ops.Records) and op.recovered)
        self.next_order = max([self.next_order, *(int(block.order.max()) + 1 for block in blocks)])
        blocks = [part for block in blocks for part in block.pick(self.catalog.series.live[block.series])]
        if blocks:
            self.samples += sum(block.bits.size for block in blocks)
            blocks = [part for block in blocks for part in self.descriptions.screened(block)]
            self.current.absorb(blocks, wall)
            self._history = self._history.plus(blocks, self.largest_merge)
            view = self.view(op.now, op.wall)
            for feed in self.registry.feeds.values():
                feed.absorb(blocks, view)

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
        self._history = self._history.only(self.catalog.series.live)

    def _reopen(self, op: ops.Reopen) -> None:
        self.now, self.wall = op.now, op.wall
        for registration in list(self.registry.registrations.values()):
            registration.used = min(registration.used + op.away, op.now)
            if not registration.feed.persistent:  # it was persistent until it was replaced
                self.registry.unregister(registration.token)
        for feed in self.registry.feeds.values():
            if isinstance(feed, WindowFeed):
                feed.resume(op.now, op.wall, op.skipped)

    def save(self) -> SavedState:
        """Returns a snapshot of all but the history, the idempotency keys and the rings' entries."""
        current = self.current.samples[np.flatnonzero(self.current.samples.kind != ABSENT)]
        counters = self.next_order, *self.position, self.now, self.wall, self.samples
        return SavedState(
            self.catalog.dump(), current, self.registry.save(), counters, self.descriptions.rules
        )

    def copy(self) -> State:
        """Returns an independent copy that has only the persistent registrations."""
        ranges = {token: list(each.ring.ranges) for token, each in self.registry.registrations.items()}
        other = State.load(self.save(), self.history, self.idempotency_keys.copy(), ranges)
        other.registry.late = self.registry.late
        return other

    @classmethod
    def load(
        cls, saved: SavedState, history: SampleHistory, keys: UsedKeys, ranges: dict[str, list[EntryRange]]
    ) -> State:
        self = cls(Catalog.load(saved.catalog))
        self.current.put(saved.current)
        self._history, self.idempotency_keys = history, keys
        for rule in saved.descriptions:
            self.descriptions.add(rule)
        self.registry.restore(saved.registry, ranges)
        self.next_order, file, offset, self.now, self.wall, self.samples = saved.counters
        self.position = file, offset
        return self
