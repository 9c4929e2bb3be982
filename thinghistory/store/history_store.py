"""`HistoryStore`, the store as users see it. A call that has returned is on disk."""

import secrets
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from sqlalchemy import func, select, true

from thinghistory.core import checks
from thinghistory.core.errors import DrainTimeoutError, InvalidValueError, StorageError
from thinghistory.core.time.durations import Duration, duration_ns
from thinghistory.core.time.instants import LATEST, Instant, instant_ns
from thinghistory.store import documents, querying, reading, removal, schema, writing
from thinghistory.store.databases.database import Sql
from thinghistory.store.databases.urls import Location, open_database, parse_url, replica_urls
from thinghistory.store.digests import catalog
from thinghistory.store.digests.run import Run
from thinghistory.store.filters import Filter, history_condition
from thinghistory.store.moments import moment, rank
from thinghistory.store.records import Event, History, Label, checked_labels, history_id
from thinghistory.store.replication import Replica
from thinghistory.store.retry_loop import log
from thinghistory.store.schema import histories

CLOSING_SECONDS = 5.0


class HistoryStore:
    """Histories and digests in a SQLite file, in PostgreSQL, or, with no `url`, in memory.

    A record with availability n is also kept in the first n - 1 `replicas`. `node` names this machine in
    the records that it writes. Any thread may call any method.
    """

    def __init__(
        self,
        url: Location = None,
        replicas: Sequence[Location] = (),
        *,
        node: str | None = None,
        read_only: bool = False,
        now_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self.node = documents.storable(socket.gethostname() if node is None else checks.text(node, "node"))
        self.now_ns = now_ns
        self.database = open_database(parse_url(url), read_only=read_only)
        self._replicas: dict[str | None, list[Replica]] = {}
        try:
            self._id = schema.prepare(self.database)
            self.replicate_to(replicas)
        except BaseException:
            self.close()
            raise

    def log(
        self,
        labels: Sequence[Label],
        event: Mapping[str, Any],
        *,
        subject: Mapping[str, Any] | None = None,
        seal: bool = False,
        at: Instant | None = None,
        expires_after: Duration | None = None,
        priority: int = 0,
        availability: int = 1,
    ) -> str:
        """Adds an event to the history with these labels, creating it if need be, and returns its id."""
        now = self.now_ns()
        its_subject = None if subject is None else documents.checked(subject, "subject")
        head = writing.Head(checked_labels(labels), its_subject, now // 10**6)
        body, exact = documents.encode(documents.checked(event, "event"))
        time_ns = now if at is None else instant_ns(at)
        life = 0 if expires_after is None else duration_ns(expires_after, "expires_after")
        checks.flag(seal, "seal")
        record = {
            "time": moment(time_ns),
            "time_ns": time_ns,
            "source": secrets.randbits(63),
            "expires": min(now + life, LATEST) if life else None,
            "priority": checks.integer(priority, "priority"),
            "availability": checks.integer(availability, "availability", 1),
            "node": self.node,
            "body": body,
            "exact": exact,
        }
        with self.database.write() as connection:
            history = writing.open_histories(self.database, connection, [head.id], lambda _: head)[head.id]
            if history.sealed:
                raise InvalidValueError(
                    f"the history {list(head.labels)} is sealed, and takes no more events"
                )
            record |= {"hid": history.id, "rank": rank(time_ns, history.change)}
            columns = {name: [value] for name, value in record.items()}
            writing.append(self.database, connection, columns, head.created)
            if seal:
                writing.restate(self.database, connection, histories.c.id == history.id, None, sealed=True)
        self.changed()
        return head.id

    def seal(self, labels: Sequence[Label]) -> None:
        """Closes a history to further events. Sealing it again changes nothing."""
        public_id = history_id(checked_labels(labels))
        with self.database.write() as connection:
            history = writing.lock(self.database, connection, [public_id]).get(public_id)
            if history is None:
                raise InvalidValueError(f"there is no history with the labels {list(labels)}")
            if not history.sealed:
                now = self.now_ns() // 10**6
                writing.restate(self.database, connection, histories.c.id == history.id, now, sealed=True)
        self.changed()

    def get_history(self, labels: Sequence[Label]) -> History | None:
        self._tidy()
        condition = histories.c.public_id == history_id(checked_labels(labels))
        return next((history for _, history in reading.read_histories(self.database, condition)), None)

    def get_histories(self, filter: Filter | None = None) -> Iterator[History]:
        """Returns the histories that match, in the order of their creation, fetched page by page."""
        return (history for _, history in self.numbered_histories(filter))

    def numbered_histories(
        self, filter: Filter | None = None, after: int = 0
    ) -> Iterator[tuple[int, History]]:
        """Does `get_histories` from after the number `after`, yielding each with its number, for paging."""
        self._tidy()
        return reading.read_histories(self.database, self._condition(filter), after)

    def get_event(self, id: str) -> Event | None:
        """Returns the event with this id, such as the `item_key` in a mirror's update table."""
        self._tidy()
        return reading.read_event(self.database, id)

    def count_histories(self, filter: Filter | None = None) -> int:
        self._tidy()
        query = select(func.count()).select_from(histories).where(self._condition(filter))
        with self.database.read() as connection:
            return int(connection.execute(query).scalar_one())

    def delete_histories(self, filter: Filter) -> int:
        """Deletes the histories that match, with their rows in every digest, and counts them."""
        if not filter:
            raise InvalidValueError('deleting needs a filter: {"key": "id"} matches every history')
        condition = self._condition(filter)
        self._tidy()
        with self.database.write() as connection:
            count = removal.delete_histories(self.database, connection, condition)
        self.changed()
        return count

    def _condition(self, filter: Filter | None) -> Sql:
        return true() if filter is None else history_condition(self.database, filter)

    def query(self, sql: str, parameters: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        """Returns the rows of a SELECT, with a `:name` for each of `parameters`. It runs read-only."""
        self._tidy()
        return querying.run(self.database, sql, parameters)

    def expire(self) -> int:
        """Removes the events that are past their expiry or a mirror's limits, and counts them.

        Reads, writes and digest runs do this too. With nothing due it costs one look at an index.
        """
        return 0 if self.database.read_only else removal.expire(self.database, self.now_ns())

    def next_expiry(self) -> float | None:
        """Returns the seconds until `expire` has something to do, if ever."""
        due = removal.next_expiry(self.database)
        return None if due is None else max(due - self.now_ns(), 0) / 1e9

    def register_digest(self, definition: Mapping[str, Any]) -> dict[str, Any]:
        """Creates a digest's tables and views. Registering the same definition again keeps its rows."""
        return catalog.register(self.database, definition, self._author())

    def list_digests(self) -> list[dict[str, Any]]:
        """Returns each definition, with its `frequency`, `enabled`, `started`, `finished` and `views`."""
        with self.database.read() as connection:
            return catalog.describe(self.database, connection)

    def get_digest(self, name: str) -> dict[str, Any]:
        with self.database.read() as connection:
            return catalog.describe(self.database, connection, name)[0]

    def update_digest(self, name: str, /, **changes: Any) -> dict[str, Any]:
        """Sets `description`, `frequency`, `enabled`, `started` or `finished`, and returns the digest."""
        return catalog.update(self.database, name, changes, self._author())

    def delete_digest(self, name: str) -> None:
        catalog.delete(self.database, name, self._author())

    def digest_histories(self, name: str, batchsize: int = 250_000) -> dict[str, Any]:
        """Digests up to `batchsize` new events, all or nothing. Call again until `allEventsProcessed`."""
        batchsize = checks.integer(batchsize, "batchsize", 1)
        started = self.now_ns() // 10**6
        self.expire()
        horizon = self.database.horizon()
        with self.database.write(snapshot=True) as connection:
            self.database.lock_digests(connection)
            digest = catalog.load(self.database, connection, name)
            result = Run(self.database, connection, digest).advance(horizon, batchsize)
            catalog.stamp(connection, digest, started, self.now_ns() // 10**6)
        return result

    def catch_up_digest(self, name: str, batchsize: int | None = None) -> dict[str, Any]:
        """Runs a digest until all events are processed, and adds up the results."""
        batchsize = self.database.digest_batch if batchsize is None else batchsize
        total = self.digest_histories(name, batchsize)
        while not total["allEventsProcessed"]:
            result = self.digest_histories(name, batchsize)
            total = {key: total[key] + value for key, value in result.items()}
            total["allEventsProcessed"] = result["allEventsProcessed"]
        return total

    def run_due_digests(self) -> dict[str, dict[str, Any]]:
        """Catches up each enabled digest whose `frequency` has passed since it last started.

        Gives the results by name. One that fails holds up no other, and its result is `{"error": message}`.
        """
        results: dict[str, dict[str, Any]] = {}
        for name in [name for name, wait in self._waits().items() if not wait]:
            try:
                results[name] = self.catch_up_digest(name)
            except (StorageError, InvalidValueError) as error:
                results[name] = {"error": str(error)}
        return results

    def next_digest_due(self) -> float | None:
        """Returns the seconds until `run_due_digests` has something to do, if ever."""
        return min(self._waits().values(), default=None)

    def _waits(self) -> dict[str, float]:
        now = self.now_ns() / 1e9
        waits = {}
        for digest in self.list_digests():
            if digest["enabled"] and digest["frequency"]:
                passed = now - digest["started"] / 1000 if digest["started"] is not None else -1
                # A start in the future means that the clock was set back.
                waits[digest["name"]] = 0 if passed < 0 else max(digest["frequency"] - passed, 0)
        return waits

    def _author(self) -> catalog.Author:
        return catalog.Author(self.node, self.now_ns())

    def replicate_to(self, replicas: Sequence[Location], *, token: str | None = None) -> None:
        """Sets the replicas of the whole store, or those of one mirror."""
        urls = replica_urls(self.database.url, replicas)
        running = self._replicas.get(token, [])
        if self.database.read_only or urls == [replica.url for replica in running]:
            return
        for replica in running:
            replica.close(0)
        sender = f"{self._id} {self.node}"
        self._replicas[token] = started = []
        for number, url in enumerate(urls, 2):
            started.append(Replica(self.database, sender, url, number, token, self.now_ns))

    def _every_replica(self) -> list[Replica]:
        return [replica for replicas in list(self._replicas.values()) for replica in replicas]

    def changed(self) -> None:
        """Follows each write: it wakes the replicas, and removes what is due."""
        for replica in self._every_replica():
            replica.notify()
        self._tidy()

    def _tidy(self) -> None:
        """Does `expire`, but ignores a full disk, which must not fail a read or a committed write."""
        try:
            self.expire()
        except StorageError as error:
            log.debug("expired events stay for now: %s", error)

    def drain(self, timeout: Duration = 30) -> None:
        """Waits until each replica has all that was written before this call, or raises `TimeoutError`."""
        deadline = time.monotonic() + duration_ns(timeout, "timeout") / 1e9
        for replica in self._every_replica():
            if not replica.drain(deadline - time.monotonic()):
                status = replica.status()
                cause = f": {status['error']}" if status["error"] else ""
                raise DrainTimeoutError(f"the replica {status['url']} did not catch up in time{cause}")

    def status(self, token: str | None = None) -> dict[str, Any]:
        """Returns the store's name and each replica's `url`, `caught_up` and `error`, or one mirror's."""
        replicas = self._every_replica() if token is None else self._replicas.get(token, [])
        return {"url": self.database.name, "replicas": [replica.status() for replica in replicas]}

    def close(self) -> None:
        """Gives the replicas a few seconds to catch up. What they miss, they get after the next opening."""
        replicas, self._replicas = self._every_replica(), {}
        deadline = time.monotonic() + CLOSING_SECONDS
        for replica in replicas:
            replica.close(deadline - time.monotonic())
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<HistoryStore {self.database.name}>"
