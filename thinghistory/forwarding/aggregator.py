"""One aggregator: it accepts messages, and runs a lane for them and another for the entries of its source."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from thinghistory.core import checks
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import DrainTimeoutError, InvalidValueError, StorageError
from thinghistory.core.time.durations import Duration, duration_ns
from thinghistory.core.time.instants import SECOND
from thinghistory.forwarding import messages
from thinghistory.forwarding.config import AggregatorConfig
from thinghistory.forwarding.errors import InactiveAggregatorError
from thinghistory.forwarding.queue import Queue, SetAside, messages_of
from thinghistory.forwarding.sending.completion import Completion, Rules
from thinghistory.forwarding.sending.destination import Destination
from thinghistory.forwarding.sending.lane import Lane
from thinghistory.forwarding.sending.supply import Supply
from thinghistory.forwarding.status import describe
from thinghistory.recording.consumer import Consumer
from thinghistory.recording.recorder import Recorder

_MILLISECOND = SECOND // 1000


class Aggregator:
    """Made by a `Forwarder`. Any thread may call any method."""

    def __init__(self, recorder: Recorder, queue: Queue, config: AggregatorConfig, url: str | None) -> None:
        self.config, self.name, self.queue = config, config.name, queue
        self._recorder = recorder
        queue.open()
        self._check_data_type()
        supplies = [self._supply("queue", queue.waiting, messages_of, config.completion_max_wait)]
        if config.source is not None:
            wait = config.completion_max_wait
            wait = config.completion_timeout if wait is None else wait
            source = recorder.consumer(config.source)
            supplies.append(self._supply("source", source, self._entry_messages, wait))
        self._destination = Destination(recorder, config, url)
        self._lanes = [Lane(supply, queue, self._destination, config.data_type) for supply in supplies]
        shown = ("entity_id", "account_id", "data_type", "active", "source")
        self._settings = {key: getattr(config, key) for key in shown} | {"listener": self._destination.name}

    def __repr__(self) -> str:
        return f"<Aggregator {self.name!r}>"

    def submit(self, message: str | bytes | list[Any] | dict[str, Any], *, once: str | None = None) -> bool:
        """Checks a message and queues it: on return it survives a kill.

        With `once`, nothing is queued, and the result is false, if this aggregator has had that key in the
        last 24 hours.
        """
        self.check_active()
        key = None if once is None else checks.text(once, "once")
        return self.queue.put(messages.checked(message, self.config.data_type), key)

    def check_active(self) -> None:
        if not self.config.active:
            raise InactiveAggregatorError(f"the aggregator {self.name!r} is not active")

    def sync(self) -> None:
        """Returns once the accepted messages are safe from a power cut."""
        self.queue.sync()

    def flush(self) -> None:
        """Completes what has arrived, without waiting for the size or the timeout."""
        self.check_active()
        for lane in self._lanes:
            lane.supply.completion.flush()

    def drain(self, timeout: Duration = 30) -> None:
        """Flushes, and waits until all that has arrived is sent or set aside, or raises `TimeoutError`."""
        deadline = time.monotonic() + duration_ns(timeout, "timeout") / SECOND
        self.flush()
        if not all(lane.pump.drain(deadline - time.monotonic()) for lane in self._lanes):
            status = self.status()
            cause = f": {status['error']}" if status["error"] else ""
            raise DrainTimeoutError(
                f"the aggregator {self.name!r} still has {status['queued']:,} queued{cause}"
            )

    def set_aside(self, max_count: int = 1000, *, after: int = 0) -> list[SetAside]:
        """Returns the messages that are set aside, oldest first, after that sequence."""
        return self.queue.list_aside(after, max_count)

    def resend_set_aside(self, through: int | None = None) -> int:
        """Moves them to the end of the queue, all or up to that sequence, and counts them."""
        self.check_active()
        return self.queue.resend(through)

    def discard_set_aside(self, through: int | None = None) -> int:
        """Deletes them, all or up to that sequence, and counts them."""
        return self.queue.discard(through)

    def status(self) -> dict[str, Any]:
        return describe(self.queue, self._settings, [lane.progress for lane in self._lanes], self._recorder)

    def start(self) -> None:
        if self.queue.notes.get("settings") != self._settings:
            with suppress(StorageError):  # a full disk must not keep the queue from being sent
                self.queue.note(settings=self._settings)
        for lane in self._lanes if self.config.active else ():
            lane.pump.start()

    def stop(self, timeout: float) -> None:
        """Waits that long for the answer to a request that is under way."""
        deadline = time.monotonic() + timeout
        for lane in self._lanes:
            lane.stopping = True
        for lane in self._lanes:
            lane.pump.stop(max(deadline - time.monotonic(), 0.1))
        self._destination.close()

    def _supply(
        self, name: str, consumer: Consumer, read: Callable[[HistoryBatch], list[bytes]], max_wait: int | None
    ) -> Supply:
        timeout = self.config.completion_timeout * _MILLISECOND
        rules = Rules(self.config.completion_size, timeout, max_wait and max_wait * _MILLISECOND)
        return Supply(name, consumer, Completion(consumer, rules, self._recorder.clock), read)

    def _entry_messages(self, batch: HistoryBatch) -> list[bytes]:
        return messages.from_json(batch.json_entries(node=self._recorder.node), self.config.data_type)

    def _check_data_type(self) -> None:
        before = self.queue.notes.get("settings", {}).get("data_type", self.config.data_type)
        held = sum(consumer.status()["uncleared"] for consumer in (self.queue.waiting, self.queue.aside))
        if held and before != self.config.data_type:
            raise InvalidValueError(
                f"the aggregator {self.name!r} holds {held:,} messages of data-type {before}: keep that type"
                " until they are sent, or give the new aggregator another name"
            )
