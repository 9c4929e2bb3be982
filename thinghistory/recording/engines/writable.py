"""The base of the engines that write: it folds the journal, closes windows and commits operations."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

from thinghistory.core import ops
from thinghistory.core.backoff import Backoff
from thinghistory.core.delivery.ring import EntryRange
from thinghistory.core.entries.entries import Entries
from thinghistory.core.errors import StorageError
from thinghistory.core.registry import Registration
from thinghistory.core.state import State
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.instants import DAY, LATEST, LONGEST, SECOND
from thinghistory.recording.clock import Clock, ManualClock
from thinghistory.recording.engines.background import on_helper_thread
from thinghistory.recording.engines.engine import Engine
from thinghistory.recording.engines.journal import LARGEST_RECORD, Journal
from thinghistory.recording.engines.scheduler import Scheduler
from thinghistory.recording.engines.signals import deferring_signals
from thinghistory.recording.engines.waiters import Callback

# A recorder that seems to have been away for so long last ran with its clock at 1970, perhaps a minute ago.
_CLOCK_WAS_UNSET = 30 * 365 * DAY


class Commit(Protocol):
    def __call__(self, *transaction: ops.LoggedOp, durable: bool = True) -> None:
        """Logs the operations if `durable`, and applies them; or raises, with no change."""


def writable(engine: Engine) -> WritableEngine:
    """Returns the engine for a call that changes the recorder, or raises if it is closed or read-only."""
    engine.check_writable()
    assert isinstance(engine, WritableEngine)
    return engine


class WritableEngine(Engine):
    """Each public method does the locking and upkeep that it needs. Subclasses fill in the hooks."""

    def __init__(
        self, clock: Clock, state: State, journal: Journal, node: str, limit: int, sync_interval: int
    ) -> None:
        super().__init__(clock, state, journal, node, limit)
        self.broken = False  # a change was interrupted half-way, so only the log can be trusted
        self._scheduler = Scheduler(journal, self._tick, sync_interval)
        self._backfilling = threading.RLock()
        self._jobs: deque[Callback] = deque()  # from `soon`
        self._next_expiry = self._retry_at = 0
        self._backoff = Backoff(0.25, 1)
        journal.wake, state.registry.offload = self._wake_scheduler, on_helper_thread
        gone = max(0, clock.time_ns() - state.wall) if state.wall else 0
        away = min(gone, DAY) if gone < _CLOCK_WAS_UNSET else 0  # a day ends every idempotency key
        self._base = state.now + away - clock.monotonic_ns()
        self._commit_always(ops.Reopen(away, self.now(), clock.time_ns(), min(gone - away, 2 * LONGEST)))
        if isinstance(clock, ManualClock):
            clock.followers.add(self)

    def now(self) -> int:
        return self._base + self.clock.monotonic_ns()

    def check_writable(self) -> None:
        if self.closed:
            raise self._closed_error()
        if self.broken:
            raise StorageError("the recorder was interrupted in the middle of a change: close and reopen it")

    @contextmanager
    def read(self) -> Iterator[State]:
        with self._lock:
            self.check_writable()
            self._step()
            try:
                yield self._state
            finally:
                self._scheduler.plan(self._deadline())

    @contextmanager
    def write(self, *, step: bool = True) -> Iterator[tuple[State, Commit]]:
        """Does `read`, and also yields the function that commits. `step=False` skips the fold before."""
        with suppress(StorageError):  # a commit then raises it, and a call that needs none still works
            self._repair()
        with self._lock:
            self.check_writable()
            if step:
                self._step()
            order = self._state.next_order
            try:
                yield self._state, self._commit
                if added := self._state.next_order > order:
                    self._step()
            finally:
                self._scheduler.plan(self._deadline())
        if added:
            self._throttle()

    def append(self, record: bytes) -> None:
        """Adds a record that the journal's buffer had no room for.

        The caller helps to fold full buffers, and waits for the lock only if folding has fallen behind.
        """
        self._repair()
        if len(record) > LARGEST_RECORD:
            with self.write() as (_, commit):
                return commit(self._records(record, None))
        self.check_writable()
        with deferring_signals:
            self.journal.make_room(len(record))
        self._prepare_journal()  # first, so that the next buffer is made during the fold
        if self.journal.backlog > 0:
            self._if_unlocked(self._step, wait=self.journal.backlog > 1)
        with deferring_signals:
            self.journal.append(record)  # last, or this one record would cost a fold of its own
        self._wake_scheduler()
        return self._throttle()

    def close_windows(self) -> None:
        now, wall, more = self.now(), self.clock.time_ns(), True
        while more:
            with self.write():
                more = self._close_due(LATEST, now, wall)
            self._throttle()

    @contextmanager
    def use(self, token: str) -> Iterator[Registration]:
        """Does `read` for a call that uses a token, and drops its entries that are past `max_age`."""
        with self.read() as state:
            registration = state.registry.find(token)
            registration.used = self.now()
            self._expire_entries(registration)
            yield registration

    def move(self, registration: Registration, *, handed: int = 0, cleared: int = 0) -> None:
        """Advances a consumer's positions, and logs now and then that an expiring token is in use."""
        with self._lock:
            ring, token, now = registration.ring, registration.token, self.now()
            handed, cleared = max(handed, ring.handed), max(min(cleared, ring.handed), ring.cleared)
            lifetime = timedelta_ns(registration.parameters.token_expiration)
            overdue = 0 < lifetime // 16 < now - registration.use_logged
            current = self._running and self._state.registry.registrations.get(token) is registration
            if current and (overdue or (handed, cleared) != (ring.handed, ring.cleared)):
                registration.use_logged = now
                self._commit_always(
                    ops.Positions(token, handed, cleared, now), durable=registration.persistent
                )
                self._scheduler.plan(self._deadline())

    def soon(self, job: Callback) -> None:
        """Runs a job under the lock without waiting: now if that is free, and else before any later call."""
        self._jobs.append(job)
        if not self._if_unlocked(self._run_jobs):
            self._scheduler.poke()

    def hurry(self) -> None:
        """Shortens the time that records wait in the journal, since a poll has begun to wait."""
        if not self.journal.asleep:
            self._scheduler.poke()

    def keep(self, entries: Iterable[Entries]) -> list[Entries | EntryRange]:
        """Collects a new registration's first entries. It raises if the recorder closes meanwhile."""

        def checked() -> Iterator[Entries]:
            for each in filter(len, entries):
                self.check_writable()
                yield each

        return self._store_entries(checked())

    @contextmanager
    def backfilling(self) -> Iterator[None]:
        """Keeps the directory open while a new registration reads the history without the lock."""
        with self._backfilling:
            self.check_writable()
            yield

    def catch_up(self) -> int:
        """Does all that is due, for `ManualClock`, and returns the nanoseconds until more is."""
        while True:
            with self._lock:
                if not self._running:
                    return LATEST
                self._step()
                self.journal.asleep = True
            self._run_upkeep()
            with self._lock:
                if (wait := self._deadline() - self.now()) > 0:
                    return wait

    @deferring_signals
    def close(self) -> None:
        self.journal.refuse(self._closed_error)
        with self._lock:
            if self.closed:
                return
            try:
                if not self.broken:
                    self._step()
            finally:
                self.closed = True
                self.waiters.wake()
        with self._backfilling:  # it gives up, but may be writing to the directory
            self._scheduler.stop()
        self._shut_down()
        self._state.apply(ops.DropHistory())

    @property
    def _running(self) -> bool:
        return not (self.closed or self.broken)

    def _if_unlocked(self, action: Callback, *, wait: bool = False) -> bool:
        """Runs an action if the lock is free and the recorder is running. Returns whether it was free."""
        if not self._lock.acquire(blocking=wait):
            return False
        try:
            if self._running:
                action()
        finally:
            self._lock.release()
        return True

    def _wake_scheduler(self) -> None:
        """Wakes the scheduler after a write to an idle journal."""
        self.journal.asleep = False
        self.journal.stamp(self.now(), self.clock.time_ns())
        self._scheduler.poke()

    def _tick(self) -> float | None:
        """Steps if it is time, on the scheduler's thread, and returns how long that should sleep."""
        with self._lock:
            if not self._running:
                return None
            cooldown = min(
                (feed.recipe.cooldown for feed in self._state.registry.feeds.values()), default=LATEST
            )
            pause = self._scheduler.pause(cooldown, awaited=bool(self.waiters))
            if self._scheduler.should_step(pause, urgent=bool(self._jobs) or self._deadline() <= self.now()):
                self._step()
            now = None if isinstance(self.clock, ManualClock) else self.now()
            return self._scheduler.sleep_time(pause, self._deadline(), now)

    def _run_jobs(self) -> None:
        while self._jobs:
            self._jobs.popleft()()

    def _step(self) -> None:
        """Folds the journal, closes the windows that are due, and expires tokens."""
        self._run_jobs()
        self._scheduler.restart_pause()
        try:
            for data, position in self.journal.take():
                self._commit_always(self._records(data, position))
        except BaseException:
            self.broken = True  # the records are then still in the journal's file, which must stay
            raise
        if (now := self.now()) >= self._retry_at:
            try:
                self._close_due(now, now, self.clock.time_ns())
                if now >= self._next_expiry:
                    self._expire_tokens(now)
                self._backoff.reset()
            except StorageError as error:
                self._retry_at = now + round(self._backoff.next() * SECOND)
                self._failed(error)
        self._plan_upkeep(now)

    def _deadline(self) -> int:
        due = min([self._next_expiry, *(feed.deadline for feed in self._state.registry.feeds.values())])
        return max(due, self._retry_at)

    def _records(self, data: bytes, position: tuple[int, int] | None) -> ops.Records:
        return ops.Records(data, self._state.next_order, position, self.now(), self.clock.time_ns())

    def _close_due(self, until: int, now: int, wall: int) -> bool:
        """Closes what is due by `until`, or of very many windows the earliest. Returns whether more is."""
        state, more = self._state, False
        for feed in [feed for feed in state.registry.feeds.values() if feed.deadline <= until]:
            if feed.is_due(until, (view := state.view(now, wall)).present):
                which, entries = feed.due(until, view, state.current)
                self._commit(
                    state.registry.route(feed, which, entries, view.present), durable=feed.persistent
                )
                more |= feed.is_due(until, view.present)
        return more

    def _expire_entries(self, registration: Registration) -> None:
        if registration.parameters.max_age:
            self._state.apply(ops.Expire(registration.token, self.clock.time_ns()))

    def _expire_tokens(self, now: int) -> None:
        soonest = LATEST
        for each in list(self._state.registry.registrations.values()):
            if lifetime := timedelta_ns(each.parameters.token_expiration):
                each.used = now if each.token in self.waiters else each.used
                if each.used + lifetime <= now:
                    self._commit(ops.Unregister(each.token), durable=each.persistent)
                else:
                    soonest = min(soonest, each.used + lifetime)
        self._next_expiry = soonest

    def _commit(self, *transaction: ops.LoggedOp, durable: bool = True) -> None:
        try:
            if durable:
                self._log(transaction)
        except BaseException as error:
            self.broken |= not isinstance(error, StorageError)  # the log undoes a write that fails
            raise
        self._apply(transaction)

    def _commit_always(self, op: ops.LoggedOp, *, durable: bool = True) -> None:
        """Commits an operation that must not fail: if the log cannot take it now, it takes it later."""
        try:
            if durable:
                self._log_or_defer(op)
        except BaseException:
            self.broken = True
            raise
        self._apply((op,))

    def _apply(self, transaction: Sequence[ops.LoggedOp]) -> None:
        try:
            for op in transaction:
                self._state.apply(op)
        except BaseException:
            self.broken = True
            raise
        for op in transaction:
            self._applied(op)

    def _applied(self, op: ops.LoggedOp) -> None:
        match op:
            case ops.Close():
                for token, *_ in op.deliveries:
                    self._expire_entries(self._state.registry.registrations[token])
                    self.waiters.wake(token)
            case ops.Register() | ops.Unregister():
                if isinstance(op, ops.Register) and op.parameters.token_expiration:
                    self._next_expiry = 0
                self.waiters.wake(op.token)

    # The hooks. Those that do nothing here are for a directory.

    def sync(self) -> None:
        """Returns once all that has been recorded is safe from a power cut."""
        with self.read():
            pass

    def sync_entries(self) -> None:
        """Syncs entries before they are handed out, so that no power cut gives their numbers to others."""

    def _log(self, transaction: Sequence[ops.LoggedOp]) -> None: ...

    def _log_or_defer(self, op: ops.LoggedOp) -> None: ...

    def _repair(self) -> None: ...

    def _throttle(self) -> None: ...

    def _failed(self, error: StorageError) -> None: ...

    def _plan_upkeep(self, now: int) -> None: ...

    def _run_upkeep(self) -> None: ...

    def _prepare_journal(self) -> None:
        self.journal.prepare()

    def _store_entries(self, entries: Iterable[Entries]) -> list[Entries | EntryRange]:
        return list(entries)

    @abstractmethod
    def _shut_down(self) -> None: ...
