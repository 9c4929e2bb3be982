"""A recorder's stores, and the pump of each registration that is mirrored.

Nothing here waits for a database unless asked to: a store is opened by its pump, which tries again while it
is down. Importing this module loads no SQL library.
"""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import ClosedError, DrainTimeoutError, InvalidValueError
from thinghistory.core.parameters import HistoryParameters, HistoryStoreParameters
from thinghistory.disk.files import system
from thinghistory.disk.files.directory import storage_errors
from thinghistory.recording.consumer import Consumer
from thinghistory.recording.engines.engine import Engine
from thinghistory.recording.pump import Pump
from thinghistory.store.mirroring.own_store import OwnStore

if TYPE_CHECKING:
    from thinghistory.store.history_store import HistoryStore
    from thinghistory.store.mirroring.mirror import Mirror

log = logging.getLogger("thinghistory")

STORE_FILE = "store.sqlite"
HANDOVER_SECONDS = 30.0
SHORTEST_EXPIRY_WAIT = 1.0


class Mirrors:
    def __init__(
        self, directory: Path | None, store_url: str | None, engine: Engine, read_only: bool
    ) -> None:
        self._default = store_url or (directory / STORE_FILE if directory else None)
        self._store_arguments: dict[str, Any] = {
            "node": engine.node,
            "read_only": read_only,
            "now_ns": engine.clock.time_ns,
        }
        self._own = _OwnStoreList(directory)
        self._stores: dict[object, HistoryStore] = {}
        self._opening: dict[object, threading.Lock] = {}
        self._consumers: dict[str, Consumer] = {}
        self._pumps: dict[str, Pump] = {}
        self._lock = threading.RLock()
        self._closed = False

    @property
    def store(self) -> HistoryStore:
        return self._open(HistoryStoreParameters())

    def check(self, parameters: HistoryParameters, store: object) -> None:
        """Refuses a registration whose mirror could never work."""
        if store is not None:
            OwnStore(store)
            if parameters.history_store_parameters:
                raise InvalidValueError("give either store or history_store_parameters, not both")
        elif parameters.maintain_history_store:
            self._check_store_options(_store_options(parameters))

    def _check_store_options(self, store_options: HistoryStoreParameters) -> None:
        from thinghistory.store.databases.urls import open_database, replica_urls
        from thinghistory.store.update_table import checked_table_name

        url = self._url(store_options)
        for each in [url, *replica_urls(url, store_options.replicas)]:
            open_database(each).close()  # connects to nothing, but finds a missing driver
        if store_options.update_table_name is not None:
            checked_table_name(store_options.update_table_name, "update_table_name")

    def prepare(self, parameters: HistoryParameters, store: object, identity: str) -> None:
        if store is not None:
            self._own.add(identity, parameters)

    def attach(self, consumer: Consumer, store: object) -> None:
        """Starts the token's pump anew, or stops it if the token is no longer mirrored."""
        token, wanted = consumer.token, consumer.parameters.maintain_history_store
        with self._lock:
            awaited = store is None and wanted and consumer in self._own and not self.serves(token)
            self._stop(token)
            if store is not None:
                self._own.add(consumer.id, consumer.parameters)
            elif not awaited:
                self._own.discard(consumer)
            if store is not None or wanted:
                self._consumers[token] = consumer
            if awaited or not self.serves(token):
                return
            name = f"the mirror of {token!r}"
            if store is not None:
                self._pumps[token] = Pump(consumer, OwnStore(store).send, name=name, max_count=1000)
            else:
                seeded = consumer.status()["sequence"]
                sink = _Sink(lambda: self._mirror(consumer, seeded))
                self._pumps[token] = Pump(consumer, sink.send, name=name, tend=sink.tend)
            self._pumps[token].start()

    def serves(self, token: str) -> bool:
        """Returns whether the token's entries go to a store, and so must not be polled."""
        return token in self._consumers

    def detach(self, consumer: Consumer, delete_store: bool) -> None:
        """Sends what is closed, then seals or deletes the mirror. A failure raises and changes nothing."""
        token = consumer.token
        if not self.serves(token):
            if delete_store and self._has_store():  # it may have been mirrored before `replace=True`
                self._mirror(consumer).delete()
            return
        own = consumer in self._own
        if own or not delete_store:
            self._hand_over(consumer)
        with self._lock:
            self._stop(token)
            try:
                if not own:
                    mirror = self._mirror(consumer)
                    mirror.delete() if delete_store else mirror.seal()
            except BaseException:
                self.attach(consumer, None)
                raise
            self._own.discard(consumer)

    def _has_store(self) -> bool:
        return bool(self._stores) or (
            self._default.exists() if isinstance(self._default, Path) else bool(self._default)
        )

    def _hand_over(self, consumer: Consumer) -> None:
        pump = self._pumps.get(consumer.token)
        # With no pump, the caller's store has not been given since reopening, and may be gone for good.
        if pump is not None and not pump.drain(HANDOVER_SECONDS, patient=False):
            raise DrainTimeoutError(f"{self._behind(consumer.token)}; it stays registered")

    def drain(self, timeout: float) -> None:
        """Waits until the stores, replicas included, have every closed entry."""
        deadline = time.monotonic() + timeout
        for token, consumer in list(self._consumers.items()):
            pump = self._pumps.get(token)
            if not (pump.drain(deadline - time.monotonic()) if pump else not consumer.status()["uncleared"]):
                raise DrainTimeoutError(self._behind(token))
        for store in list(self._stores.values()):
            store.expire()
            store.drain(max(deadline - time.monotonic(), 0))

    def _behind(self, token: str) -> str:
        error = self.status(token).get("error")
        return f"the store of {token!r} has not taken every closed entry" + (f": {error}" if error else "")

    def status(self, token: str) -> dict[str, Any]:
        """Returns `sent`, `failures`, `error` and `replicas`; or nothing for a token that is not mirrored."""
        consumer, pump = self._consumers.get(token), self._pumps.get(token)
        if consumer is None:
            return {}
        idle = "it waits for register(..., store=...) to give its store again"
        status = pump.status() if pump else {"sent": 0, "failures": 0, "error": idle}
        uses_sql = self._stores and consumer not in self._own
        store = self._stores.get(self._url(_store_options(consumer.parameters))) if uses_sql else None
        return status | {"replicas": store.status(token)["replicas"] if store else []}

    def close(self) -> None:
        """Sends what is closed to each store that is up, and closes the stores."""
        deadline = time.monotonic() + HANDOVER_SECONDS
        with self._lock:
            for token, pump in self._pumps.items():
                if not pump.drain(deadline - time.monotonic(), patient=False):
                    log.warning("closing, though %s", self._behind(token))
                pump.stop(max(deadline - time.monotonic(), 1))
            self._pumps.clear()
            self._closed = True
            for store in list(self._stores.values()):
                store.close()

    def _stop(self, token: str) -> None:
        self._consumers.pop(token, None)
        if pump := self._pumps.pop(token, None):
            pump.stop()

    def _url(self, store_options: HistoryStoreParameters) -> Any:
        from thinghistory.store.databases.urls import parse_url

        return parse_url(store_options.url or self._default)

    def _open(self, store_options: HistoryStoreParameters) -> HistoryStore:
        from thinghistory.store.history_store import HistoryStore

        url = self._url(store_options)
        with self._opening.setdefault(url, threading.Lock()):
            if url not in self._stores:
                if self._closed:
                    raise ClosedError("the recorder has been closed")
                self._stores[url] = HistoryStore(store_options.url or self._default, **self._store_arguments)
            return self._stores[url]

    def _mirror(self, consumer: Consumer, seeded: int = 0) -> Mirror:
        from thinghistory.store.mirroring.mirror import Mirror

        store = self._open(_store_options(consumer.parameters))
        return Mirror(store, consumer.token, consumer.id, consumer.parameters, seeded)


def _store_options(parameters: HistoryParameters) -> HistoryStoreParameters:
    return parameters.history_store_parameters or HistoryStoreParameters()


class _Sink:
    """A mirror that is opened by its pump's thread."""

    def __init__(self, make: Callable[[], Mirror]) -> None:
        self._make = make
        self._mirror: Mirror | None = None

    def tend(self) -> float | None:
        if self._mirror is None:
            mirror = self._make()
            mirror.open()
            self._mirror = mirror
        store = self._mirror.store
        if (wait := store.next_expiry()) == 0:
            store.expire()
        return None if wait is None else max(wait, SHORTEST_EXPIRY_WAIT)

    def send(self, batch: HistoryBatch) -> None:
        assert self._mirror is not None
        self._mirror.write(batch)


class _OwnStoreList:
    """The registrations that feed a caller's object.

    After reopening, their entries must wait for it, and not go to the SQL store. One empty file, named by its
    id, marks each.
    """

    def __init__(self, directory: Path | None) -> None:
        self._folder = directory / "own-stores" if directory else None
        self._ids = {path.name for path in self._folder.glob("*")} if self._folder else set()

    def __contains__(self, consumer: Consumer) -> bool:
        return consumer.id in self._ids

    def add(self, identity: str, parameters: HistoryParameters) -> None:
        folder = self._folder if parameters.persistent and parameters.maintain_history_store else None
        if folder and not (folder / identity).exists():
            with storage_errors(folder):
                folder.mkdir(exist_ok=True)
                (folder / identity).touch()
                for each in (folder, folder.parent):
                    system.sync_directory(each)
        self._ids.add(identity)

    def discard(self, consumer: Consumer) -> None:
        if consumer in self and self._folder:
            (self._folder / consumer.id).unlink(missing_ok=True)
        self._ids.discard(consumer.id)
