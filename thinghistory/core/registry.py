"""The registrations, the feeds that serve them, and the routing of entries to their rings."""

from collections import defaultdict

import attrs
import numpy as np

from thinghistory.core import ops
from thinghistory.core.catalog import Catalog, Define
from thinghistory.core.columnar.arrays import Array, changes, edges_of, stable_order
from thinghistory.core.columnar.table import Table
from thinghistory.core.delivery.feed import Feed, FeedState, Offload
from thinghistory.core.delivery.ring import EntryRange, Ring
from thinghistory.core.delivery.update_feed import UpdateFeed
from thinghistory.core.delivery.window_feed import WindowFeed
from thinghistory.core.entries.entries import Entries
from thinghistory.core.errors import UnknownTokenError
from thinghistory.core.globs import PatternIndex
from thinghistory.core.history.present import Present
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.windows.recipe import Recipe, computing_part


@attrs.define(eq=False)
class Registration:
    token: str
    id: str
    things: tuple[str, ...]
    parameters: HistoryParameters
    feed: Feed
    used: int  # when the token was last used
    use_logged: int = 0  # when that was last logged
    ring: Ring = attrs.Factory(Ring)

    @property
    def persistent(self) -> bool:
        return self.feed.persistent

    def trimmed(self, ring: Ring, wall: int | None = None) -> Ring:
        """Applies the limits to a ring; `max_age` only if given the time. A mirror's apply in its store."""
        if not (given := self.parameters).maintain_history_store:
            if given.max_age and wall is not None:
                ring.expire(wall - timedelta_ns(given.max_age))
            ring.trim(given.max_count, given.max_bytes)
        return ring

    def ring_at(self, wall: int) -> Ring:
        """Returns the ring as a poll would find it at that time, and drops nothing."""
        return self.trimmed(self.ring.copy(), wall) if self.parameters.max_age else self.ring


@attrs.frozen(eq=False)
class SavedRegistration:
    op: ops.Register
    positions: tuple[int, int, int, int]  # the ring's last, handed, cleared and dropped


@attrs.frozen(eq=False)
class SavedRegistry:
    next_feed: int
    feeds: list[tuple[int, FeedState]]
    registrations: list[SavedRegistration]


class Registry:
    def __init__(self, catalog: Catalog) -> None:
        self.registrations: dict[str, Registration] = {}
        self.feeds: dict[int, Feed] = {}
        self.next_feed = 0
        self.late = 0  # windows that closed again after a late value
        self.offload: Offload = lambda job: job  # the engine sets one that uses a thread
        self._catalog = catalog
        self._patterns = PatternIndex()

    def find(self, token: str) -> Registration:
        if token not in self.registrations:
            raise UnknownTokenError(
                f"no consumer has the token {token!r}: it is not, or no longer, registered"
            )
        return self.registrations[token]

    def admit(self, new: Define) -> None:
        """Adds new things and properties to the feeds of the registrations that match them."""
        for thing, name in new.things:
            for token in sorted(self._patterns.owners(name)):
                self.registrations[token].feed.audience.setdefault(thing, []).append(token)
        for feed in self.feeds.values():
            feed.new_series += [series for series, thing, _ in new.series if thing in feed.audience]

    def feed_for(
        self, parameters: HistoryParameters, things: Array, seed: FeedState
    ) -> tuple[int, FeedState]:
        """Returns the id of the feed for a registration that starts from `seed`, and the state to add."""
        wanted, ids = (computing_part(parameters), parameters.persistent), set(things.tolist())
        for feed in self.feeds.values():
            if (feed.recipe.parameters, feed.persistent) == wanted:
                if feed.audience.keys().isdisjoint(ids):
                    return feed.id, seed
                if feed.audience.keys() >= ids and feed.agrees(seed, things):
                    return feed.id, FeedState()
        return self.next_feed, seed

    def new_feed(self, id: int, parameters: HistoryParameters) -> Feed:
        kind = WindowFeed if parameters.sampling_window else UpdateFeed
        recipe = Recipe(computing_part(parameters))
        return kind(id, recipe, bool(parameters.persistent), self._catalog, lambda job: self.offload(job))

    def register(self, op: ops.Register) -> Registration:
        parameters = op.parameters
        if op.token in self.registrations and self.registrations[op.token].id != op.id:
            self.unregister(op.token)  # it ended when it was no longer persistent, so the log does not say
        if known := self.registrations.get(op.token):
            self._patterns.remove(op.token, known.things)
            if op.seed is not None:
                self._leave(known)
        if op.feed not in self.feeds:
            self.feeds[op.feed] = self.new_feed(op.feed, parameters)
            self.next_feed = max(self.next_feed, op.feed + 1)
        feed = self.feeds[op.feed]
        registration = known or Registration(op.token, op.id, (), parameters, feed, op.now)
        registration.things, registration.parameters, registration.feed = tuple(op.things), parameters, feed
        registration.used = op.now
        self.registrations[op.token] = registration
        self._patterns.add(op.token, op.things)
        if op.token not in feed.tokens:
            self._join(registration)
        if op.seed is not None:
            feed.restore(op.seed)
        first = op.first_sequence
        if op.backlog:
            ring = registration.ring
            ring.handed, ring.cleared, ranges = op.backlog
            ring.last, ring.position = first - 1, max(ring.position, ring.cleared)
            ring.replace(ranges)
        for part in op.entries:
            held = (
                EntryRange(first, len(part), part)
                if isinstance(part, Entries)
                else attrs.evolve(part, first=first)
            )
            registration.ring.push(held)
            first = held.stop
        registration.trimmed(registration.ring)
        return registration

    def _join(self, registration: Registration) -> None:
        feed, things = registration.feed, self._catalog.matching(registration.things)
        feed.tokens.add(registration.token)
        for thing in things:
            if thing not in feed.audience:
                feed.new_series += self._catalog.properties[thing].values()
            feed.audience.setdefault(thing, []).append(registration.token)

    def unregister(self, token: str) -> None:
        if registration := self.registrations.pop(token, None):
            self._patterns.remove(token, registration.things)
            self._leave(registration)

    def _leave(self, registration: Registration) -> None:
        feed, things = registration.feed, self._catalog.matching(registration.things)
        feed.tokens.remove(registration.token)
        for thing in things:
            feed.audience[thing].remove(registration.token)
        self._drop(feed, [thing for thing in things if not feed.audience[thing]])
        if not feed.tokens:
            del self.feeds[feed.id]

    def delete_thing(self, thing: int) -> None:
        for feed in self.feeds.values():
            self._drop(feed, [thing] if thing in feed.audience else [])

    def _drop(self, feed: Feed, things: list[int]) -> None:
        if things:
            feed.leave(np.array(things), self._catalog.series_of(things))
        for thing in things:
            del feed.audience[thing]

    def route(self, feed: Feed, which: Table, entries: Entries, present: Present) -> ops.Close:
        """Builds the `Close` for these entries. Rings that get all of them share one copy."""
        by_thing = stable_order(entries.rows.thing)
        edges = edges_of(changes(things := entries.rows.thing[by_thing])).tolist()
        shares: defaultdict[str, list[slice]] = defaultdict(list)
        for thing, low, high in zip(things[edges[:-1]].tolist(), edges, edges[1:], strict=False):
            for token in feed.audience[thing]:
                shares[token].append(slice(low, high))
        shared = any(len(share) == len(edges) - 1 for share in shares.values())
        picks: list[Array] = [np.arange(len(entries))] if shared else []
        deliveries, used = [], len(entries) * shared
        for token, share in shares.items():
            first = self.registrations[token].ring.last + 1
            if len(share) == len(edges) - 1:
                deliveries.append((token, first, 0, len(entries)))
                continue
            rows = [by_thing[each] for each in share]
            picks.append(rows[0] if len(rows) == 1 else np.sort(np.concatenate(rows)))
            deliveries.append((token, first, used, len(picks[-1])))
            used += len(picks[-1])
        entries = entries[np.concatenate(picks)] if len(picks) > shared else entries
        return ops.Close(feed.id, which, entries, deliveries, present.now, present.wall)

    def close(self, op: ops.Close, present: Present) -> None:
        if op.feed in self.feeds:
            self.feeds[op.feed].closed(op.which, op.entries.rows, present)
        self.late += int(np.count_nonzero(op.entries.rows.flags))
        for token, first, row, count in op.deliveries:
            if registration := self.registrations.get(token):
                registration.ring.push(EntryRange(first, count, op.entries, row))
                registration.trimmed(registration.ring)

    def save(self) -> SavedRegistry:
        """Returns a snapshot of the persistent registrations and their feeds, without the rings' entries."""
        registrations = [
            SavedRegistration(
                ops.Register(r.token, r.id, r.things, r.parameters, r.feed.id, None, 0, [], r.used),
                (r.ring.last, r.ring.handed, r.ring.cleared, r.ring.dropped),
            )
            for r in self.registrations.values()
            if r.parameters.persistent
        ]
        feeds = [(feed.id, feed.save()) for feed in self.feeds.values() if feed.persistent]
        return SavedRegistry(self.next_feed, feeds, registrations)

    def restore(self, saved: SavedRegistry, ranges: dict[str, list[EntryRange]]) -> None:
        for each in saved.registrations:
            ring = self.register(each.op).ring
            ring.last, ring.handed, ring.cleared, ring.dropped = each.positions
            ring.position = ring.cleared
            ring.replace(ranges.get(each.op.token, ()))
        for feed, state in saved.feeds:
            self.feeds[feed].restore(state)
        self.next_feed = saved.next_feed
