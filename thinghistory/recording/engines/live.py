"""Runs the core against a clock: folds the journal, closes what is due, and logs each change first.

`with engine as state:` takes the lock and steps first, so a caller sees every call that has returned.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

from thinghistory.core import ops
from thinghistory.core.delivery.feed import Feed
from thinghistory.core.errors import ClosedError, StorageError
from thinghistory.core.history.history import History
from thinghistory.core.state import State
from thinghistory.core.time.instants import DAY, LATEST, LONGEST, SECOND, span_ns
from thinghistory.disk.storage import Storage
from thinghistory.recording.clock import Clock, ManualClock
from thinghistory.recording.engines import journal
from thinghistory.recording.engines.background import meanwhile
from thinghistory.recording.engines.directory import Keeper
from thinghistory.recording.engines.memory import Compactor
from thinghistory.recording.engines.scheduler import Worker
from thinghistory.recording.engines.signals import ShieldedLock, shield

# A recorder that seems to have been away for so long last ran with its clock at 1970, perhaps a minute ago.
_CLOCK_WAS_UNSET = 30 * 365 * DAY


def closed_error() -> Exception:
    return ClosedError("the recorder is closed")


def _forked_error() -> Exception:
    return ClosedError("the recorder belongs to the parent process: open one after the fork")


def _disown_all() -> None:
    for engine in _engines:
        engine.journal.disown(_forked_error)
        engine.lock, engine.closed, engine.why_closed = ShieldedLock(), True, _forked_error


_engines: WeakSet[Engine] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


class Engine:
    def __init__(self, clock: Clock, storage: Storage | None, limit: int, sync_interval: int) -> None:
        self.clock, self.storage, self.limit = clock, storage, limit
        self.state = storage.state if storage else State()
        self.state.registry.aside = meanwhile
        self.journal = (
            journal.Journal(storage.new_journal, journal.LARGEST_FILE)
            if storage
            else journal.Journal(journal.in_memory(), journal.LARGEST_IN_MEMORY)
        )
        self.keeper = Keeper(self, storage, sync_interval) if storage else None
        self.compactor = Compactor(self)
        self.lock = ShieldedLock()
        self.seeding = threading.RLock()  # held while a new registration reads the history, without `lock`
        self.waiters: dict[str, list[Callable[[], object]]] = {}  # by token
        self.closed, self.why_closed = False, closed_error
        self.broken = False  # a change was interrupted half-way, so only the log is to be trusted
        self.entries_logged = storage.log.serial if storage else 0
        self.worker = Worker(self, sync_interval)
        self._next_expiry = self._retry_at = 0
        gone = max(0, clock.time_ns() - self.state.wall) if self.state.wall else 0
        away = min(gone, DAY) if gone < _CLOCK_WAS_UNSET else 0  # a day ends every idempotency key
        self._base = self.state.now + away - clock.monotonic_ns()
        self.note(ops.Reopen(away, self.now(), clock.time_ns(), min(gone - away, 2 * LONGEST)))
        if isinstance(clock, ManualClock):
            clock.followers.add(self)
        _engines.add(self)

    @property
    def running(self) -> bool:
        return not (self.closed or self.broken)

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
            self.worker.plan(self.deadline())
        finally:
            self.lock.release()

    @contextmanager
    def changing(self) -> Iterator[State]:
        """`with engine`, for a call that will commit."""
        self.mend()
        with self as state:
            self.check()
            yield state

    def check(self) -> None:
        """Raises unless the recorder can be changed."""
        if self.closed:
            raise self.why_closed()
        if self.broken:
            raise StorageError("the recorder was interrupted in the middle of a change: close and reopen it")

    def commit(self, *transaction: ops.Op, durable: bool = True) -> None:
        """Raises, with nothing changed, if the log cannot take it."""
        if self.storage and durable:
            with self._breaking(unless=StorageError):
                self.storage.log.append(transaction)
            if isinstance(transaction[0], ops.Close | ops.Register):
                self.entries_logged = self.storage.log.serial
        self._apply(transaction)

    def note(self, op: ops.Op, *, durable: bool = True) -> None:
        """A commit that cannot fail: what the log cannot take now, it takes later."""
        if self.storage and durable:
            with self._breaking():
                self.storage.log.append_or_owe(op)
        self._apply((op,))

    def _apply(self, transaction: tuple[ops.Op, ...]) -> None:
        with self._breaking():
            for op in transaction:
                self.state.apply(op)
        for op in transaction:
            self._follow(op)

    @contextmanager
    def _breaking(self, unless: type[Exception] | tuple[()] = ()) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.broken |= not isinstance(error, unless)
            raise

    def _follow(self, op: ops.Op) -> None:
        match op:
            case ops.Records() | ops.Extend() if not self.storage:
                self.state.history = self.state.history.within(self.limit)
                self.compactor.review(op.now)
            case ops.DeleteThing() if not self.storage:
                self.compactor.purge()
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
        self._fold()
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

    def _fold(self) -> None:
        self.worker.restart_pause()
        with self._breaking():  # the records are then still in the journal's file, which must stay
            for data, position in self.journal.take():
                self.note(self._records(data, position))

    def _records(self, data: bytes, position: tuple[int, int] | None) -> ops.Records:
        return ops.Records(data, self.state.next_order, position, self.now(), self.clock.time_ns())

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
                    self.commit(ops.Unregister(each.token), durable=each.persistent)
                else:
                    soonest = min(soonest, each.used + lifetime)
        self._next_expiry = soonest

    def deadline(self) -> int:
        due = min([self._next_expiry, *(feed.deadline for feed in self.state.registry.feeds.values())])
        return min(max(due, self._retry_at), self.keeper.deadline(self.now()) if self.keeper else LATEST)

    def catch_up(self) -> int:
        """For `ManualClock`."""
        with self.lock:
            if not self.running:
                return LATEST
            self.step()
            self.journal.asleep = True
        if self.keeper:
            self.keeper.work()
        with self.lock:
            return self.deadline() - self.now()

    def append(self, record: bytes) -> None:
        """A record that the journal had no room for. The writer helps with the folding, and waits for it only
        when that has fallen behind."""
        self.mend()
        if len(record) > journal.LARGEST_RECORD:
            with self:
                self.commit(self._records(record, None))
                self.step()
        else:
            self.check()
            with shield:
                self.journal.make_room(len(record))
            (self.keeper or self.journal).prepare()  # first, so that the next file is made during the fold
            if self.journal.backlog > 0 and self.lock.acquire(blocking=self.journal.backlog > 1):
                try:
                    if self.running:
                        self.step()
                finally:
                    self.lock.release()
            with shield:
                self.journal.append(record)  # last, or this one record would cost a fold of its own
            self.worker.rouse()
        self.relieve()

    def mend(self) -> None:
        """Before a write, and without the lock: replaces a log that cannot be written to, or raises."""
        if self.keeper and not self.closed:
            self.keeper.repair()

    def relieve(self) -> None:
        """After a write, and without the lock: the directory's upkeep must keep up with the writers."""
        if self.keeper:
            self.keeper.assist()

    @shield
    def close(self) -> None:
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
        with self.seeding:  # it gives up, but may be writing to the directory
            self.worker.stop()
        self.compactor.stop()
        if self.keeper:
            self.keeper.close()
        self.state.history = History()  # things and consumers may live on, and must not keep it in memory
