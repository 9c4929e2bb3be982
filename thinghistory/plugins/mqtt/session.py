"""The saved session of the `mqtt` plug-in: its subscriptions, and the messages a broker may repeat.

The file's first line has all of it, and each further line the topics that changed since the line before. So a
message costs the same few bytes, however many topics there are.
"""

import hashlib
import logging
from itertools import islice
from pathlib import Path

import orjson

from thinghistory.disk.files import system

log = logging.getLogger("thinghistory")

VERSION = 1
TOPICS_KEPT = 100_000  # of twice as many, those that changed last: some devices never use a topic again
_REMEMBERED = 16  # payloads of a topic since its last retained one
_LEAST_ROOM = 1 << 16  # bytes for further lines


class Session:
    """Kept in a file, if there is a directory. Its loss repeats each retained message once at most."""

    def __init__(self, path: Path | None) -> None:
        self.topics: list[str] = []
        self._payloads: dict[str, list[str]] = {}
        self._unsaved: dict[str, list[str]] = {}
        self._room = 0  # for further lines, until the file is written anew
        self._path, self.changed = path, False
        if path and path.exists():
            self._load(path)

    def _load(self, path: Path) -> None:
        lines = path.read_bytes().split(b"\n")
        self._room = max(len(lines[0]), _LEAST_ROOM) - sum(map(len, lines[1:]))
        for line in lines:
            try:
                saved = orjson.loads(line)
                for topic, payloads in dict(saved["payloads"]).items():
                    self._put(topic, payloads)
                self.topics = list(saved.get("topics", self.topics))
            except ValueError, KeyError, TypeError:
                self._room, self.changed = 0, True
        if self.changed:
            log.warning("%s is damaged, and will be written anew", path)

    def subscribed(self, topics: list[str]) -> None:
        if topics != self.topics:
            self.topics, self._room, self.changed = topics, 0, True

    def may_have_had(self, topic: str, payload: bytes) -> bool:
        """Returns whether a retained message may have been recorded.

        A broker does not say which live messages it retains, so it may repeat any of them.
        """
        had = self._payloads.get(topic, [])
        return len(had) > _REMEMBERED or _fingerprint(payload) in had

    def note(self, topic: str, payload: bytes, *, retained: bool) -> None:
        if retained or not self.may_have_had(topic, payload):
            had = self._payloads.get(topic, [])
            if (payloads := [*([] if retained else had), _fingerprint(payload)]) != had:
                self._put(topic, payloads)
                self._unsaved[topic], self.changed = payloads, True

    def _put(self, topic: str, payloads: list[str]) -> None:
        self._payloads.pop(topic, None)
        self._payloads[topic] = payloads
        if len(self._payloads) >= 2 * TOPICS_KEPT:
            self._payloads, self._room = dict(islice(self._payloads.items(), TOPICS_KEPT, None)), 0

    def save(self) -> None:
        if self._path and self.changed:
            line = b"\n" + orjson.dumps({"payloads": self._unsaved})
            self._room -= len(line)
            if self._room > 0 and self._path.exists():
                with self._path.open("ab") as file:
                    file.write(line)
            else:
                self._rewrite(self._path)
        self._unsaved, self.changed = {}, False

    def _rewrite(self, path: Path) -> None:
        whole = orjson.dumps({"version": VERSION, "topics": self.topics, "payloads": self._payloads})
        path.parent.mkdir(exist_ok=True)
        with (draft := path.with_suffix(".new")).open("wb", buffering=0) as file:
            system.write(file, 0, whole)
            system.sync(file)  # or a power cut could leave it empty
        system.rename(draft, path)
        self._room = max(len(whole), _LEAST_ROOM)


def _fingerprint(payload: bytes) -> str:
    return hashlib.blake2b(payload, digest_size=8).hexdigest()
