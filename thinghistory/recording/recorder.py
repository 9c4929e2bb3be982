"""The recorder: the one object that a program opens."""

import os
import platform
from collections.abc import Iterable, Iterator
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from thinghistory.core import ops
from thinghistory.core.catalog import Draft
from thinghistory.core.entries import entries, query
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import InvalidTypeError, InvalidValueError, StorageError
from thinghistory.core.ingest.extend import sheets_of
from thinghistory.core.ingest.rows import Rows
from thinghistory.core.names import checked_name, checked_patterns
from thinghistory.core.parameters import HistoryParameters, checked_count
from thinghistory.core.time.instants import (
    EARLIEST,
    LATEST,
    SECOND,
    Duration,
    Instant,
    duration_ns,
    instant_ns,
    zone,
)
from thinghistory.core.windows.recipe import Recipe
from thinghistory.disk.follower import retried
from thinghistory.disk.storage import Storage
from thinghistory.recording import registering
from thinghistory.recording.clock import Clock, ManualClock, SystemClock
from thinghistory.recording.consumer import Consumer
from thinghistory.recording.engines.live import Engine
from thinghistory.recording.engines.read_only import Observer
from thinghistory.recording.mirroring import Mirrors
from thinghistory.recording.status import status_of
from thinghistory.recording.thing import Thing

if TYPE_CHECKING:
    from thinghistory.store import HistoryStore

Things = str | Iterable[str]

_MEMORY_LIMIT = 256 << 20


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
            raise InvalidTypeError(f"directory must be a path or None, not {directory!r:.60}")
        if directory == "" or "\0" in str(directory):
            raise InvalidValueError(f"directory must not be empty or hold a NUL: {directory!r:.60}")
        if not (clock is None or isinstance(clock, ManualClock)):
            raise InvalidTypeError(f"clock must be a ManualClock or None, not {type(clock).__name__}")
        if read_only and directory is None:
            raise InvalidValueError("read_only=True needs a directory")
        self.directory = None if directory is None else Path(directory).absolute()
        given: dict[str, Any] = {} if node is None else {"node": checked_name(node, "node")}
        if history_limit is not None:
            given["history_limit"] = checked_count(history_limit, "history_limit", 1)
        interval = duration_ns(sync_interval, "sync_interval")
        self.clock = clock or SystemClock()
        self._engine, settings = _start(self.directory, self.clock, given, interval, read_only)
        self.node: str = settings["node"]
        self._things: dict[str, Thing] = {}
        try:
            self._mirrors = Mirrors(
                directory=self.directory,
                store_url=store_url,
                node=self.node,
                read_only=read_only,
                now_ns=self.clock.time_ns,
            )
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
        """The thing of that name. It exists from its first value."""
        try:
            return self._things[name]
        except KeyError, TypeError:
            name = checked_name(name, "a thing's name")
        return self._things.setdefault(name, Thing(self, self._engine, name))

    def things(self, pattern: Things = "*") -> list[str]:
        patterns = checked_patterns(pattern, "pattern")
        with self._engine as state:
            return sorted(state.catalog.thing_names[thing] for thing in state.existing(patterns).tolist())

    def current(self, things: Things = "*") -> HistoryBatch:
        """An entry for each thing, by name, with its current values and the time of the newest."""
        patterns = checked_patterns(things, "things")
        with self._engine as state:
            catalog = state.catalog
            samples = state.current.of(catalog.series_of(catalog.matching(patterns)))
        return HistoryBatch.counted(entries.from_current(samples, catalog), 0, catalog, UTC)

    def delete_thing(self, name: str) -> None:
        """Removes a thing's values, history and open windows, and the registrations that it owns."""
        name = checked_name(name, "a thing's name")
        with self._engine as state:
            self._engine.check()
            owned = [
                r.token for r in state.registry.registrations.values() if r.parameters.owner_thing == name
            ]
        for token in owned:
            Consumer(self, self._engine, token).unregister()
        with self._engine.changing() as state:
            if name in self._things:
                self._things[name]._forget()
            if name in state.catalog.thing_ids:
                self._engine.commit(ops.DeleteThing(state.catalog.thing_ids[name]))

    def extend(self, *tables: Rows, once: str | None = None) -> bool:
        """Records tables of updates, all or none. With `once`, nothing is recorded, and the result is false,
        if that key has been used in the last 24 hours."""
        sheets, engine = sheets_of(tables), self._engine
        key = None if once is None else checked_name(once, "once")
        with engine.changing() as state:
            now, draft = engine.now(), Draft(state.catalog)
            if key and state.remembers(key, now):
                return False
            blocks = [sheet.block(draft, state.next_order) for sheet in sheets]
            transaction: list[ops.Op] = [draft.new] if draft.new else []
            transaction += [ops.Extend(blocks, now, engine.clock.time_ns())] if blocks else []
            transaction += [ops.Remember(key, now)] if key else []
            if transaction:
                engine.commit(*transaction)
                engine.step()
        engine.relieve()
        return True

    def remembers(self, key: str) -> bool:
        """Whether `extend(once=key)` would record nothing."""
        with self._engine as state:
            return state.remembers(checked_name(key, "key"), self._engine.now())

    def check_writable(self) -> None:
        """Raises what a write would if the recorder is closed or read-only."""
        self._engine.check()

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
        patterns = checked_patterns(things, "things")
        parameters = registering.resolved(
            registering.checked_parameters(parameters),
            named=token is not None,
            has_directory=bool(self.directory),
        )
        token = os.urandom(8).hex() if token is None else checked_name(token, "token")
        consumer = Consumer(self, self._engine, token)
        self._mirrors.check(parameters, store)
        prepare = partial(self._mirrors.prepare, parameters, store)
        registering.register(self._engine, token, patterns, parameters, replace, prepare)
        self._mirrors.attach(consumer, store)
        return consumer

    def consumer(self, token: str) -> Consumer:
        with self._engine as state:
            return Consumer(self, self._engine, state.registry.find(checked_name(token, "token")).token)

    def consumers(self) -> list[Consumer]:
        with self._engine as state:
            return [Consumer(self, self._engine, token) for token in sorted(state.registry.registrations)]

    def read(
        self,
        things: Things,
        parameters: HistoryParameters | None = None,
        *,
        start: Instant | None = None,
        end: Instant | None = None,
    ) -> HistoryBatch:
        """The entries that the available history gives for the windows that overlap `[start, end)`."""
        patterns = checked_patterns(things, "things")
        return retried(lambda: HistoryBatch.concat(self.scan(patterns, parameters, start=start, end=end)))

    def scan(
        self,
        things: Things,
        parameters: HistoryParameters | None = None,
        *,
        start: Instant | None = None,
        end: Instant | None = None,
    ) -> Iterator[HistoryBatch]:
        """`read`, a batch at a time, in flat memory. It sees the history as it is at this call."""
        patterns = checked_patterns(things, "things")
        recipe = Recipe.of(registering.checked_parameters(parameters))
        low = EARLIEST if start is None else instant_ns(start, "start")
        high = LATEST if end is None else instant_ns(end, "end")
        if low > high:
            raise InvalidValueError(f"start must not be after end: {start} is after {end}")
        with self._engine as state:
            source, series = state.source, recipe.selected(state.catalog, state.catalog.matching(patterns))

        def batches() -> Iterator[HistoryBatch]:
            count, tz = 0, zone(recipe.parameters.timezone)
            for found in query.read(source, recipe, series, low, high):
                yield HistoryBatch.counted(found, count, source.catalog, tz)
                count += len(found)

        return batches()

    def close_windows(self) -> None:
        """Closes every open window now, as at the end of an import."""
        with self._engine.changing():
            self._engine.close_due(LATEST)

    def sync(self) -> None:
        """Returns once all that has been recorded is safe from a power cut."""
        with self._engine:
            self._engine.check()
        if keeper := self._engine.keeper:
            keeper.repair()
            keeper.sync()

    def drain(self, timeout: Duration = 30) -> None:
        """Waits until the mirrors' stores have every closed entry."""
        with self._engine:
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
            consumer |= self._mirror_status(consumer["token"])
        return status

    def _mirror_status(self, token: str) -> dict[str, Any]:
        return {"mirror": self._mirrors.status(token)} if self._mirrors.serves(token) else {}

    def close(self) -> None:
        """Stops recording. Open windows stay open: a persistent registration's go on after reopening."""
        try:
            if not self._engine.closed:
                self._mirrors.close()
        finally:
            self._engine.close()


def _start(
    directory: Path | None,
    clock: Clock,
    given: dict[str, Any],
    interval: int,
    read_only: bool,
) -> tuple[Engine, dict[str, Any]]:
    """A directory remembers its node and its limit. The default node is not the bare host name, since a fleet
    is often flashed from one image."""
    defaults = {"node": f"{platform.node()}-{os.urandom(3).hex()}", "history_limit": None, "purged": 0}
    if directory is None:
        return Engine(clock, None, given.get("history_limit", _MEMORY_LIMIT), interval), defaults | given
    if read_only:
        observer = Observer(clock, directory)
        return observer, observer.reading.found.settings
    storage = Storage(directory, given, defaults)
    engine = Engine(clock, storage, storage.limit, interval)
    try:
        engine.mend()
    except BaseException as error:
        # A directory that exists still opens on a full disk.
        if not (isinstance(error, StorageError) and storage.files.names("checkpoint")):
            engine.broken = True
            engine.close()
            raise
    return engine, storage.settings
