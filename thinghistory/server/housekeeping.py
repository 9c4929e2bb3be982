"""Runs each digest at its frequency and expires records. A store that is down is tried again."""

import logging
import threading
from typing import Any

from thinghistory.core.backoff import Backoff
from thinghistory.core.errors import InputError, InvalidValueError, StorageError
from thinghistory.recording.recorder import Recorder

log = logging.getLogger("thinghistory")

SHORTEST_WAIT = 0.2  # however often it is woken
LONGEST_WAIT = 10.0  # another process may have registered a digest


class Housekeeper:
    def __init__(self, recorder: Recorder, definitions: list[dict[str, Any]]) -> None:
        self._recorder = recorder
        self._unregistered = dict(enumerate(definitions))
        self._digests: list[dict[str, Any]] = []
        self._results: dict[str, dict[str, Any]] = {}
        self._error: str | None = None
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="thinghistory digests", daemon=True)
        try:
            self._register()
        except StorageError as error:
            self._report(str(error))

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, timeout: float = 5) -> None:
        """Stops the thread. A run that is cut off later leaves nothing behind: it is one transaction."""
        self._stopping.set()
        self.wake()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def status(self) -> dict[str, Any]:
        """Returns the digests' status as of the last round, so that it never waits for the database."""
        shown = "name", "description", "enabled", "frequency", "started", "finished", "views"
        digests = [
            {key: digest[key] for key in shown}
            | {"error": self._results.get(digest["name"], {}).get("error")}
            for digest in self._digests
        ]
        return {"digests": digests, "store_error": self._error}

    def _register(self) -> None:
        """Raises for the first that is wrong, once it has registered the others."""
        wrong = []
        for number, definition in list(self._unregistered.items()):
            try:
                self._recorder.store.register_digest(definition)
            except InputError as error:
                wrong.append(f"digests[{number}]: {error}")
            else:
                del self._unregistered[number]
        if wrong:
            raise InvalidValueError(wrong[0])

    def _run(self) -> None:
        backoff = Backoff(1, LONGEST_WAIT)
        while not self._stopping.is_set():
            try:
                wait = self._round()
                backoff.reset()
            except Exception as error:
                wait = backoff.next()
                self._report(str(error))
            self._stopping.wait(SHORTEST_WAIT)
            self._woken.wait(wait - SHORTEST_WAIT)
            self._woken.clear()

    def _round(self) -> float:
        """Registers, expires and digests. A definition that the store refuses holds up none of the rest."""
        refusal = None
        try:
            self._register()
        except (InvalidValueError, StorageError) as error:
            refusal = str(error)
        wait = self._tend()
        self._report(refusal)
        return wait

    def _tend(self) -> float:
        store = self._recorder.store
        store.expire()
        results = store.run_due_digests()
        self._digests = store.list_digests()
        for name, result in results.items():
            if result.get("error") not in (None, self._results.get(name, {}).get("error")):
                log.warning("the digest %s failed, and will be tried again: %s", name, result["error"])
        known = self._results | results
        self._results = {each["name"]: known.get(each["name"], {}) for each in self._digests}
        if any("error" in result for result in results.values()):
            return LONGEST_WAIT
        waits = [wait for wait in (store.next_digest_due(), store.next_expiry()) if wait is not None]
        return max(min([LONGEST_WAIT, *waits]), SHORTEST_WAIT)

    def _report(self, error: str | None) -> None:
        if error not in (None, self._error) and not self._stopping.is_set():
            log.warning("digests or expiry wait for the store: %s", error)
        self._error = error
