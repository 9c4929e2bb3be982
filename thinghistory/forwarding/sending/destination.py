"""Sends an aggregator's batches to a callable, to a URL, or else into a history in the store."""

import json
import threading
import time
from contextlib import ExitStack
from functools import partial

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import needs_extra
from thinghistory.forwarding.config import AggregatorConfig
from thinghistory.forwarding.errors import ListenerError, RefusedError
from thinghistory.forwarding.messages import Batch, Listener
from thinghistory.recording.recorder import Recorder


class Destination:
    """Gives the listener one batch at a time, and remembers what it has said."""

    def __init__(self, recorder: Recorder, config: AggregatorConfig, url: str | None) -> None:
        self.accepted = 0  # batches
        self._not_before = 0.0
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._listener: Listener
        if config.listener is not None:
            self._listener, self.name = config.listener, "callable"
        elif url is None:
            self._listener, self.name = partial(_log, recorder, config), "history"
        else:
            with needs_extra("server", "a listener's URL"):
                from thinghistory.forwarding.sending.http_listener import HttpListener
            self._listener = http = HttpListener(url, config.listener_headers, config.listener_timeout / 1000)
            self.name = http.origin
            self._resources.callback(http.close)

    @property
    def pause(self) -> float:
        """The seconds for which the listener still wants to be left alone."""
        return max(self._not_before - time.monotonic(), 0)

    def send(self, batch: Batch) -> None:
        with self._lock:
            if self.pause:
                raise ListenerError(f"{self.name} has asked for a pause")
            try:
                self._listener(batch)
            except ListenerError as error:
                self._not_before = time.monotonic() + error.retry_after
                raise
            self.accepted += 1

    def close(self) -> None:
        self._resources.close()


def _log(recorder: Recorder, config: AggregatorConfig, batch: Batch) -> None:
    store = recorder.store
    try:
        content = json.loads(batch.body) if batch.data_type == "json" else batch.body.decode()
        store.log([config.entity_type, config.entity_id], {"msg1": content})
    except (InvalidValueError, RecursionError) as error:
        raise RefusedError(f"the store refused it: {error}") from None
