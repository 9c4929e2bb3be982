"""Keeps one plug-in running: on its own thread, restarted with back-off, its failure shown until it works."""

import logging
import threading
import time
from typing import Any

import orjson

from thinghistory.core.backoff import Backoff
from thinghistory.core.errors import InvalidValueError, ThingHistoryError
from thinghistory.plugins.plugin import Plugin
from thinghistory.plugins.redaction import Redactor
from thinghistory.plugins.settings import Settings
from thinghistory.recording.recorder import Recorder

log = logging.getLogger("thinghistory")

FIRST_DELAY, LONGEST_DELAY = 0.25, 30.0
STEADY = 10.0  # seconds without a failure, after which a plug-in counts as working


class Supervisor:
    def __init__(self, kind: type[Plugin], recorder: Recorder, settings: Settings) -> None:
        self.name = settings.name
        self._secrets = Redactor(settings)
        try:
            self.plugin = kind(recorder, settings)
        except ThingHistoryError:
            raise
        except Exception as error:
            raise InvalidValueError(f"{settings.path or self.name}: {self._cause(error)}") from None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"thinghistory {self.name}", daemon=True)
        self._since: float | None = None
        self._error: str | None = None
        self._failures = 0

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float = 5) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def _run(self) -> None:
        backoff = Backoff(FIRST_DELAY, LONGEST_DELAY)
        while not self._stop.is_set():
            self._since = began = time.monotonic()
            try:
                self.plugin.run(self._stop)
                return
            except (Exception, SystemExit) as error:
                if time.monotonic() - began > STEADY:
                    self._error = None
                    backoff.reset()
                self._failed(self._cause(error))
            self._stop.wait(backoff.next())

    def _failed(self, cause: str) -> None:
        if cause != self._error and not self._stop.is_set():
            log.warning("the plug-in %s failed, and will be restarted: %s", self.name, cause)
        self._since, self._error = None, cause
        self._failures += 1

    def _cause(self, error: BaseException) -> str:
        text = str(error) if isinstance(error, ThingHistoryError) else f"{type(error).__name__}: {error}"
        return self._secrets.hide(text.encode(errors="backslashreplace").decode())[:1000]

    def status(self) -> dict[str, Any]:
        """Returns the plug-in's `state` (`running`, `failing` or `stopped`) and its own `details`."""
        details, since = self._details(), self._since
        ready = details.pop("ready", None)
        works = since is not None and (time.monotonic() - since > STEADY if ready is None else ready)
        error = None if works or not self._thread.is_alive() else self._error
        return {
            "name": self.name,
            "state": "failing" if error else "running" if self._thread.is_alive() else "stopped",
            "error": error,
            "failures": self._failures,
            "details": details,
        }

    def _details(self) -> dict[str, Any]:
        try:
            details = dict(orjson.loads(orjson.dumps(self.plugin.status(), default=str)))
        except Exception as error:
            return {"status": self._cause(error)}
        return {key: self._secrets.hide(v) if isinstance(v, str) else v for key, v in details.items()}
