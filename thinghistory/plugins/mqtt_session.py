"""What the `mqtt` plug-in remembers of its session: its subscriptions and the retained messages so far."""

import hashlib
import logging
from pathlib import Path

import orjson

log = logging.getLogger("thinghistory")

VERSION = 1


class Session:
    """Kept in a file, if there is a directory. Its loss repeats each retained message once at most."""

    def __init__(self, path: Path | None) -> None:
        self.topics: list[str] = []
        self._retained: dict[str, str] = {}
        self._path, self._changed = path, False
        if path and path.exists():
            try:
                saved = orjson.loads(path.read_bytes())
                self.topics, self._retained = list(saved["topics"]), dict(saved["retained"])
            except (ValueError, KeyError, TypeError):
                log.warning("%s is damaged, and will be written anew", path)

    def subscribed(self, topics: list[str]) -> None:
        self._changed |= topics != self.topics
        self.topics = topics

    def has_had(self, topic: str, payload: bytes) -> bool:
        return self._retained.get(topic) == _fingerprint(payload)

    def note(self, topic: str, payload: bytes) -> None:
        self._retained[topic], self._changed = _fingerprint(payload), True

    def save(self) -> None:
        if self._path and self._changed:
            self._path.parent.mkdir(exist_ok=True)
            draft = self._path.with_suffix(".new")
            saved = {"version": VERSION, "topics": self.topics, "retained": self._retained}
            draft.write_bytes(orjson.dumps(saved))
            draft.replace(self._path)
        self._changed = False


def _fingerprint(payload: bytes) -> str:
    return hashlib.blake2b(payload, digest_size=8).hexdigest()
