"""Runs the core against a clock: folds the journal, closes what is due, and logs each change first.

`with engine as state:` takes the lock and steps first, so a caller sees every call that has returned.
"""

import os
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from thinghistory.core import ops
from thinghistory.core.errors import ClosedError, StorageError
from thinghistory.core.feed import Feed
from thinghistory.core.history import History
from thinghistory.core.state import State
from thinghistory.core.times import LATEST, SECOND, span_ns
from thinghistory.disk.log import LEAST_RESERVE
from thinghistory.disk.storage import Storage
from thinghistory.recording import journal
from thinghistory.recording.background import Background
from thinghistory.recording.clock import Clock, ManualClock
from thinghistory.recording.keeper import Keeper
from thinghistory.recording.shield import ShieldedLock, shield

# Records wait in the journal for a twentieth of the shortest cooldown, within these bounds in seconds.
_URGENT, _BRISK, _LAZY = 0.005, 0.05, 0.25


def closed_error() -> Exception:
    return ClosedError("the recorder is closed")


def _forked_error() -> Exception:
    return ClosedError("the recorder belongs to the parent process: open one after the fork")


def _disown_all() -> None:
    for engine in _engines:
        engine.journal.disown(_forked_error)
        engine.lock, engine.closed, engine.why_closed = ShieldedLock(), True, _forked_error


_engines: WeakSet["Engine"] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


class Engine:
    def __init__(self, clock: Clock, storage: Storage | None, limit: int, sync_interval: int) -> None:
        self.clock, self.storage, self.limit = clock, storage, limit
        self.state = storage.state if storage else State()
        self.journal = journal.Journal(storage.new_journal if storage else journal.in_memory())
        self.keeper = Keeper(self, storage, sync_interval) if storage else None
        self.lock = ShieldedLock()
        self.waiters: dict[str, list[Callable[[], object]]] = {}  # by token
        self.closed, self.why_closed = False, closed_error
        self.broken = False  # a change was interrupted half-way, so only the log is to be trusted
        self.entries_logged = storage.log.serial if storage else 0
        self._worker = Background("thinghistory worker", self._work)
        self._longest_pause = min(_LAZY, sync_interval / SECOND / 4)
        self._next_expiry = self._retry_at = 0
        self._planned = LATEST  # when the worker will next step by itself
        self._news_since: float | None = None
        away = max(0, clock.time_ns() - self.state.wall) if self.state.wall else 0
        self._base = self.state.now + away - clock.monotonic_ns()
        self.note(ops.Reopen(away, self.now(), clock.time_ns()))
        if isinstance(clock, ManualClock):
            clock.followers.add(self)
        _engines.add(self)

    def now(self) -> int:
        return self._base + self.clock.monotonic_ns()

    def __enter__(self) -> State:
        self.lock.acquire()
        try:
            self._enter()
        except BaseException:
            self.lock.release()
            raise
        return self.state

    def _enter(self) -> None:
        self.check()
        self.step()

    def __exit__(self, *_: object) -> None:
        try:
            if (deadline := self._deadline()) < self._planned:
                self._planned = deadline
                self._worker.poke()
        finally:
            self.lock.release()

    def check(self) -> None:
        """Raises unless the recorder can be changed."""
        if self.closed:
            raise self.why_closed()
        if self.broken:
            raise StorageError("the recorder was interrupted in the middle of a change: close and reopen it")

    def commit(self, *transaction: ops.Op, durable: bool = True) -> None:
        """Raises, with nothing changed, if the log cannot take it."""
        self._change(transaction, self._log if durable else None)

    def note(self, op: ops.Op, *, durable: bool = True) -> None:
        """A commit that cannot fail: what the log cannot take now, it takes later."""
        self._change((op,), (lambda storage, _: storage.log.append_or_owe(op)) if durable else None)

    def _log(self, storage: Storage, transaction: tuple[ops.Op, ...]) -> None:
        frees = isinstance(transaction[0], ops.Unregister | ops.DeleteThing)
        spare = (
            0
            if frees
            else LEAST_RESERVE // 2
            if isinstance(transaction[0], ops.Close)
            else storage.log.reserve
        )
        storage.log.append(transaction, spare)
        if isinstance(transaction[0], ops.Close | ops.Register):
            self.entries_logged = storage.log.serial

    def _change(self, transaction: tuple[ops.Op, ...], log: Callable[[Storage, Any], None] | None) -> None:
        applying = False
        try:
            if self.storage and log:
                log(self.storage, transaction)
            applying = True
            for op in transaction:
                self.state.apply(op)
        except BaseException as error:
            self.broken |= applying or not isinstance(error, StorageError)
            raise
        for op in transaction:
            self._follow(op)

    def _follow(self, op: ops.Op) -> None:
        match op:
            case ops.Records() | ops.Extend() if not self.storage:
                self.state.history = self.state.history.within(self.limit)
            case ops.Close():
                for token, *_ in op.deliveries:
                    if (registration := self.state.registry.registrations[token]).parameters.max_age:
                        registration.limit(self.clock.time_ns())
                    self.wake(token)
            case ops.Register() | ops.Unregister():
                if isinstance(op, ops.Register) and op.parameters.token_expiration:
                    self._next_expiry = 0
                self.wake(op.token)

    @property
    def entries_unsynced(self) -> bool:
        return self.storage is not None and self.storage.log.synced < self.entries_logged

    def sync_entries(self) -> None:
        """An entry is synced before it is handed out, so that no power cut can give its number to another."""
        if self.keeper and self.entries_unsynced:
            self.mend()
            self.keeper.sync_log()

    def wake(self, token: str) -> None:
        for waiter in self.waiters.get(token, ()):
            waiter()

    def step(self) -> None:
        """Folds the journal and does all that is due. Needs the lock."""
        self.fold()
        now = self.now()
        if now >= self._retry_at:
            try:
                self.close_due(now)
                if now >= self._next_expiry:
                    self._expire_tokens(now)
            except StorageError as error:
                self._retry_at = now + SECOND // 4
                if self.keeper:
                    self.keeper.failed(error)
        if self.keeper:
            self.keeper.review(now)

    def fold(self) -> None:
        try:
            for data, position in self.journal.take():
                self.note(
                    ops.Records(data, self.state.next_order, position, self.now(), self.clock.time_ns())
                )
        except BaseException:
            self.broken = True  # the records are still in the journal's file, which must stay
            raise

    def close_due(self, now: int) -> None:
        for feed in [feed for feed in self.state.registry.feeds.values() if feed.deadline <= now]:
            if feed.deadline < LATEST:
                self._close(feed, now)

    def _close(self, feed: Feed, now: int) -> None:
        keys, entries = feed.closing(now, self.state.source, self.state.current)
        self.commit(self.state.registry.route(feed, keys, entries), durable=feed.persistent)

    def _expire_tokens(self, now: int) -> None:
        soonest = LATEST
        for each in list(self.state.registry.registrations.values()):
            if lifetime := span_ns(each.parameters.token_expiration):
                each.used = now if self.waiters.get(each.token) else each.used
                if each.used + lifetime <= now:
                    self.commit(ops.Unregister(each.token), durable=each.feed.persistent)
                else:
                    soonest = min(soonest, each.used + lifetime)
        self._next_expiry = soonest

    def _deadline(self) -> int:
        due = min([self._next_expiry, *(feed.deadline for feed in self.state.registry.feeds.values())])
        return min(max(due, self._retry_at), self.keeper.deadline(self.now()) if self.keeper else LATEST)

    def catch_up(self) -> int:
        """For `ManualClock`."""
        with self.lock:
            if self.closed or self.broken:
                return LATEST
            self.step()
            self.journal.asleep = True
        if self.keeper:
            self.keeper.work()
        with self.lock:
            return self._deadline() - self.now()

    def rouse(self) -> None:
        """A writer has found the worker asleep."""
        self.journal.asleep = False
        self.journal.stamp(self.now(), self.clock.time_ns())
        self._worker.poke()

    def hurry(self) -> None:
        """A poll has begun to wait, so records must wait less."""
        if not self.journal.asleep:
            self._worker.poke()

    def _work(self) -> float | None:
        """Records wait for a pause after the first of them, so that one fold takes a whole burst."""
        with self.lock:
            if self.closed or self.broken:
                return None
            waited = time.monotonic() - (self._news_since or time.monotonic())
            if waited >= self._pause() or self._deadline() <= self.now():
                self._news_since, waited = None, 0
                self.step()
            self._planned = self._deadline()
            timed = self._planned < LATEST and not isinstance(self.clock, ManualClock)
            left = max(0.0, (self._planned - self.now()) / SECOND) if timed else None
            self.journal.asleep = True
            if not self.journal.has_news:
                self._news_since = None
                return left
            self.journal.asleep, self._news_since = False, self._news_since or time.monotonic()
            return min(self._pause() - waited, _LAZY if left is None else left)

    def _pause(self) -> float:
        cooldown = min((feed.recipe.cooldown for feed in self.state.registry.feeds.values()), default=LATEST)
        return min(
            max(cooldown / SECOND / 20, _URGENT if self.waiters else _BRISK),
            max(self._longest_pause, _URGENT),
        )

    def append(self, record: bytes) -> None:
        """A record that the journal had no room for. The writer helps with the folding, and waits for it only
        when that has fallen behind."""
        self.mend()
        if len(record) > journal.LARGEST_RECORD:
            with self as state:
                self.commit(ops.Records(record, state.next_order, None, self.now(), self.clock.time_ns()))
                self.step()
        else:
            self.check()
            with shield:
                self.journal.append(record)
            if self.journal.backlog > 0 and self.lock.acquire(blocking=self.journal.backlog > 1):
                try:
                    if not (self.closed or self.broken):
                        self.step()
                finally:
                    self.lock.release()
            self.rouse()
        self.relieve()

    def mend(self) -> None:
        """Before a write, and without the lock: replaces a log that cannot be written to, or raises."""
        if self.keeper and not self.closed:
            self.keeper.repair()

    def relieve(self) -> None:
        """After a write, and without the lock: the directory's upkeep must keep up with the writers."""
        if self.keeper:
            self.keeper.assist()
        else:
            self.journal.prepare()

    def close(self) -> None:
        with shield:
            self._stop()

    def _stop(self) -> None:
        self.journal.refuse(closed_error)
        with self.lock:
            if self.closed:
                return
            try:
                if not self.broken:
                    self.step()
            finally:
                self.closed = True
                for token in self.waiters:
                    self.wake(token)
        self._worker.stop()
        if self.keeper:
            self.keeper.close()
        self.state.history = History()  # things and consumers may live on, and must not keep it in memory
