"""What the `mqtt` plug-in remembers of its session: its subscriptions and what a broker may repeat."""

import hashlib
import logging
from pathlib import Path

import orjson

log = logging.getLogger("thinghistory")

VERSION = 1
_REMEMBERED = 16  # payloads of a topic since its last retained one


class Session:
    """Kept in a file, if there is a directory. Its loss repeats each retained message once at most."""

    def __init__(self, path: Path | None) -> None:
        self.topics: list[str] = []
        self._payloads: dict[str, list[str]] = {}
        self._path, self.changed = path, False
        if path and path.exists():
            try:
                saved = orjson.loads(path.read_bytes())
                self.topics, self._payloads = list(saved["topics"]), dict(saved["payloads"])
            except (ValueError, KeyError, TypeError):
                log.warning("%s is damaged, and will be written anew", path)

    def subscribed(self, topics: list[str]) -> None:
        self.changed |= topics != self.topics
        self.topics = topics

    def may_have_had(self, topic: str, payload: bytes) -> bool:
        """A broker does not say which live messages it retains, so it may repeat any of them."""
        had = self._payloads.get(topic, [])
        return len(had) > _REMEMBERED or _fingerprint(payload) in had

    def note(self, topic: str, payload: bytes, *, retained: bool) -> None:
        if retained or not self.may_have_had(topic, payload):
            earlier = [] if retained else self._payloads.get(topic, [])
            self._payloads[topic], self.changed = [*earlier, _fingerprint(payload)], True

    def save(self) -> None:
        if self._path and self.changed:
            self._path.parent.mkdir(exist_ok=True)
            draft = self._path.with_suffix(".new")
            saved = {"version": VERSION, "topics": self.topics, "payloads": self._payloads}
            draft.write_bytes(orjson.dumps(saved))
            draft.replace(self._path)
        self.changed = False


def _fingerprint(payload: bytes) -> str:
    return hashlib.blake2b(payload, digest_size=8).hexdigest()
