"""The recorder: the one object that a program opens."""

import os
import platform
import threading
from collections.abc import Iterable, Iterator
from datetime import UTC, tzinfo
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from thinghistory.core import checks, ops
from thinghistory.core.descriptions import Describe
from thinghistory.core.entries import query
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.entries.entries import from_current
from thinghistory.core.entries.unchanged import values_at
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.ingest.frames import is_frame, rows_of
from thinghistory.core.ingest.rows import Rows
from thinghistory.core.messages import brief
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import Duration, duration_ns
from thinghistory.core.time.instants import EARLIEST, LATEST, SECOND, Instant, instant_ns
from thinghistory.core.time.parsing import parse_time
from thinghistory.core.time.zones import zone
from thinghistory.core.windows.recipe import Recipe
from thinghistory.disk.follower import retried
from thinghistory.disk.storage import Storage
from thinghistory.recording import extending, registering
from thinghistory.recording.clock import Clock, ManualClock, SystemClock
from thinghistory.recording.consumer import Consumer, mirror_status
from thinghistory.recording.engines.directory import DirectoryEngine
from thinghistory.recording.engines.engine import Engine
from thinghistory.recording.engines.journal import require_gil
from thinghistory.recording.engines.memory import MemoryEngine
from thinghistory.recording.engines.read_only import ReadOnlyEngine
from thinghistory.recording.engines.writable import writable
from thinghistory.recording.mirroring import Mirrors
from thinghistory.recording.status import status_of
from thinghistory.recording.thing import Thing

if TYPE_CHECKING:
    from thinghistory.store import HistoryStore

Things = str | Iterable[str]


class Recorder:
    """Records things' values: in memory, or in a directory that outlives restarts, kills and power cuts.

    `node` names this recorder in mirrors and forwarded entries. `history_limit` bounds the available history,
    in bytes. Every method may be called from any thread.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        node: str | None = None,
        clock: ManualClock | None = None,
        sync_interval: Duration = "1s",
        history_limit: int | None = None,
        store_url: str | None = None,
        read_only: bool = False,
    ) -> None:
        if not isinstance(directory, str | os.PathLike | None):
            raise InvalidTypeError("must be a path or None", "directory", brief(directory))
        if directory == "" or "\0" in str(directory):
            raise InvalidValueError(f"directory must not be empty or hold a NUL: {directory!r:.60}")
        if not (clock is None or isinstance(clock, ManualClock)):
            raise InvalidTypeError("must be a ManualClock or None", "clock", type(clock).__name__)
        if read_only and directory is None:
            raise InvalidValueError("read_only=True needs a directory")
        self.directory = None if directory is None else Path(directory).absolute()
        given: dict[str, Any] = {} if node is None else {"node": checks.name(node, "node")}
        if history_limit is not None:
            given["history_limit"] = checks.integer(history_limit, "history_limit", 1)
        interval = duration_ns(sync_interval, "sync_interval")
        self.clock = clock or SystemClock()
        self._engine = _open(self.directory, self.clock, given, interval, read_only)
        self.node = self._engine.node
        self._things: dict[str, Thing] = {}
        self._packers_lock = threading.RLock()
        try:
            self._mirrors = Mirrors(self.directory, store_url, self._engine, read_only)
            for consumer in () if read_only else self.consumers():
                if consumer.parameters.maintain_history_store:
                    self._mirrors.attach(consumer, None)
        except BaseException:
            self._engine.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Recorder {self.directory or 'in memory'}>"

    def thing(self, name: str) -> Thing:
        """Returns the thing of that name. It exists from its first value."""
        try:
            return self._things[name]
        except KeyError, TypeError:
            name = checks.name(name, "a thing's name")
        return self._things.setdefault(name, Thing(self._engine, self._packers_lock, name))

    def things(self, pattern: Things = "*") -> list[str]:
        patterns = checks.patterns(pattern, "pattern")
        with self._engine.read() as state:
            return sorted(state.catalog.thing_names[thing] for thing in state.existing(patterns).tolist())

    def current(self, things: Things = "*", at: Instant | str | None = None) -> HistoryBatch:
        """Returns an entry for each thing, by name, with its current values and the time of the newest.

        With `at`, they are the values as of that time. One that may have been evicted is left out.
        """
        patterns = checks.patterns(things, "things")
        time = None if at is None else self._instant(at, "at", UTC)

        def found() -> HistoryBatch:
            with self._engine.read() as state:
                catalog, view = state.catalog, state.view(self._engine.now(), self.clock.time_ns())
                current = state.current.of(catalog.series_of(catalog.matching(patterns)))
            samples = current if time is None else values_at(current, time, view)
            return HistoryBatch.counted(from_current(samples, catalog), 0, catalog, UTC)

        return retried(found)

    def describe(self, things: Things, properties: Things, **fields: Any) -> None:
        """Sets the `unit`, `kind` or `valid` range of the properties that match, also of later ones.

        A later call wins field by field, and None clears a field.
        """
        rule = Describe.checked(things, properties, fields)
        with writable(self._engine).write() as (_, commit):
            commit(rule)

    def descriptions(self) -> list[dict[str, Any]]:
        """Returns the arguments of the calls of `describe` that still apply, the latest last."""
        with self._engine.read() as state:
            return [rule.to_dict() for rule in state.descriptions.rules]

    def delete_thing(self, name: str) -> None:
        """Removes a thing's values, history and open windows, and the registrations that it owns."""
        name = checks.name(name, "a thing's name")
        with writable(self._engine).read() as state:
            owned = [
                r.token for r in state.registry.registrations.values() if r.parameters.owner_thing == name
            ]
        for token in owned:
            Consumer(self._engine, self._mirrors, token).unregister()
        with writable(self._engine).write() as (state, commit), self._packers_lock:
            if name in self._things:
                self._things[name]._forget()
            if name in state.catalog.thing_ids:
                commit(ops.DeleteThing(state.catalog.thing_ids[name]))

    def extend(self, *tables: Rows | Any, once: str | None = None) -> bool:
        """Records tables of updates, all or none. Each is `Rows`, or a frame with times and a column `thing`.

        With `once`, nothing is recorded, and the result is false, if that key has been used in the last 24
        hours.
        """
        return extending.extend(self._engine, [rows_of(t) if is_frame(t) else t for t in tables], once)

    def remembers(self, key: str) -> bool:
        """Returns whether `extend(once=key)` would record nothing."""
        with self._engine.read() as state:
            return state.idempotency_keys.has(checks.name(key, "key"), self._engine.now())

    def check_writable(self) -> None:
        """Raises what a write would if the recorder is closed or read-only."""
        self._engine.check_writable()

    def register(
        self,
        things: Things,
        parameters: HistoryParameters | None = None,
        *,
        token: str | None = None,
        store: object = None,
        replace: bool = False,
    ) -> Consumer:
        """Starts a consumer of a name, a glob or a list of them, or resumes the one with that token."""
        patterns = checks.patterns(things, "things")
        parameters = registering.resolved(
            registering.checked_parameters(parameters),
            named=token is not None,
            has_directory=bool(self.directory),
        )
        token = os.urandom(8).hex() if token is None else checks.name(token, "token")
        consumer = Consumer(self._engine, self._mirrors, token)
        self._mirrors.check(parameters, store)
        prepare = partial(self._mirrors.prepare, parameters, store)
        registering.register(writable(self._engine), token, patterns, parameters, replace, prepare)
        self._mirrors.attach(consumer, store)
        return consumer

    def consumer(self, token: str) -> Consumer:
        with self._engine.read() as state:
            return Consumer(
                self._engine, self._mirrors, state.registry.find(checks.name(token, "token")).token
            )

    def consumers(self) -> list[Consumer]:
        with self._engine.read() as state:
            return [
                Consumer(self._engine, self._mirrors, token) for token in sorted(state.registry.registrations)
            ]

    def read(
        self,
        things: Things,
        parameters: HistoryParameters | None = None,
        *,
        start: Instant | str | None = None,
        end: Instant | str | None = None,
    ) -> HistoryBatch:
        """Returns entries computed from the history, for the windows that overlap `[start, end)`."""
        patterns = checks.patterns(things, "things")
        return retried(lambda: HistoryBatch.concat(self.scan(patterns, parameters, start=start, end=end)))

    def scan(
        self,
        things: Things,
        parameters: HistoryParameters | None = None,
        *,
        start: Instant | str | None = None,
        end: Instant | str | None = None,
    ) -> Iterator[HistoryBatch]:
        """Does `read` a batch at a time, in flat memory. It sees the history as it is at this call."""
        patterns = checks.patterns(things, "things")
        recipe = Recipe(registering.checked_parameters(parameters))
        if recipe.parameters.fill and not (recipe.parameters.sampling_window or recipe.aggregates):
            raise InvalidValueError("needs a window to fill", "fill")
        tz = zone(recipe.parameters.timezone)
        low = EARLIEST if start is None else self._instant(start, "start", tz)
        high = LATEST if end is None else self._instant(end, "end", tz)
        if low > high:
            raise InvalidValueError(f"start must not be after end: {start} is after {end}")
        with self._engine.read() as state:
            view = state.view(self._engine.now(), self.clock.time_ns())
            series = recipe.selected(state.catalog, state.catalog.matching(patterns))
            if recipe.holds:
                view.present.snapshot()

        def batches() -> Iterator[HistoryBatch]:
            count = 0
            for found in query.read(view, recipe, series, low, high):
                yield HistoryBatch.counted(found, count, view.catalog, tz)
                count += len(found)

        return batches()

    def _instant(self, at: Instant | str, field: str, tz: tzinfo) -> int:
        return (
            parse_time(at, field, tz, self.clock.time_ns()) if isinstance(at, str) else instant_ns(at, field)
        )

    def close_windows(self) -> None:
        """Closes every open window now, as at the end of an import."""
        writable(self._engine).close_windows()

    def sync(self) -> None:
        """Returns once all that has been recorded is safe from a power cut."""
        writable(self._engine).sync()

    def drain(self, timeout: Duration = 30) -> None:
        """Waits until the mirrors' stores have every closed entry."""
        with self._engine.read():
            seconds = duration_ns(timeout, "timeout") / SECOND
        self._mirrors.drain(seconds)

    @property
    def store(self) -> HistoryStore:
        """The recorder's own SQL store."""
        return self._mirrors.store

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = {"node": self.node, "directory": self.directory and str(self.directory)}
        status |= retried(lambda: status_of(self._engine))
        for consumer in status["consumers"]:
            consumer |= mirror_status(self._mirrors, consumer["token"])
        return status

    def close(self) -> None:
        """Stops recording. Open windows stay open: a persistent registration's go on after reopening."""
        try:
            if not self._engine.closed:
                self._mirrors.close()
        finally:
            self._engine.close()


def _open(
    directory: Path | None, clock: Clock, given: dict[str, Any], interval: int, read_only: bool
) -> Engine:
    """Starts the engine. A directory remembers the `given` settings until they are given again."""
    if directory and read_only:
        return ReadOnlyEngine(clock, directory)
    require_gil()
    # The default node is not the bare host name, since a fleet is often flashed from one image.
    defaults = {"node": f"{platform.node()}-{os.urandom(3).hex()}", "history_limit": None, "purged": 0}
    if directory is None:
        return MemoryEngine(clock, defaults | given, interval)
    return DirectoryEngine(clock, Storage(directory, given, defaults), interval)
