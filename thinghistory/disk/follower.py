"""Follows a directory's state from another process, beside its writer. It changes no file."""

import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from thinghistory.core.state import State
from thinghistory.disk.backlog import BacklogFrame
from thinghistory.disk.files.directory import VanishedError, kind_of, storage_errors
from thinghistory.disk.history.segments import Segment
from thinghistory.disk.recovery import ATTEMPTS, Image, Recovered, catch_up, journal_tail, open_files, recover

_PINNED = 32  # the newest segments, which the writer may merge at any moment
_CLOCK_GRAIN = 2 * 10**9  # of a file's time of change; FAT has the coarsest


class Follower:
    """The state of a directory at one moment."""

    def __init__(self, path: Path) -> None:
        with storage_errors(path):
            self.files = files = open_files(path)
            self._signature: list[object] | None = self._sign()  # None: it could not be brought up to date
            self.image = Image.of(files)
            checkpoint = list(self.image.checkpoint)
            files.superseded = lambda: files.names("checkpoint")[-1:] != checkpoint
            self.found: Recovered = recover(files, self.image)
            self.state = self._with_journal()
        for segment in self.state.history.stored[-_PINNED:]:
            if isinstance(segment, Segment):
                segment.file.pin()

    def _with_journal(self) -> State:
        """Returns a copy of the state with the journal's records, which the log will bring again later."""
        state, journals = self.found.state, self.image.journals
        if any(journal_tail(state, journals)):
            state = state.copy()
            for op in journal_tail(state, journals):
                state.apply(op)
        return state

    def _sign(self) -> list[object]:
        """Returns a signature that changes when the files do.

        Mapped and recently changed files are checksummed, since their modification times may lag.
        """
        signature: list[object] = []
        for name in self.files.names(("checkpoint", "journal", "log")):
            with suppress(FileNotFoundError):
                changed, kind = (path := self.files.path / name).stat().st_mtime_ns, kind_of(name)
                settled = kind == "checkpoint" or (kind == "log" and time.time_ns() - changed > _CLOCK_GRAIN)
                signature += name, changed, settled or zlib.crc32(path.read_bytes())
        return signature

    def latest(self) -> Follower:
        """Returns this follower brought up to date, if the log has only grown, or else a new one."""
        with storage_errors(self.files.path):
            if (signature := self._sign()) == self._signature:
                return self
            if self._signature is not None:
                self._signature, image = None, Image.of(self.files)
                if found := catch_up(self.found, self.files, self.image, image):
                    self.found, self.image = found, image
                    self.state, self._signature = self._with_journal(), signature
                    return self
        return Follower(self.files.path)

    def sealed_sizes(self) -> dict[str, int]:
        """Returns the names of the sealed files in use, with the least size that each must have."""
        state = self.state
        rings = (registration.ring for registration in state.registry.registrations.values())
        sources = (held.source for ring in rings for held in ring.ranges)
        ends = [
            (source.name, source.offset + source.length)
            for source in sources
            if isinstance(source, BacklogFrame)
        ]
        ends += [(part.file.name, part.nbytes) for part in state.history.stored if isinstance(part, Segment)]
        ends += [(each.file.name, each.size) for each in self.found.key_files]
        return dict(sorted(ends))

    def contents(self, name: str) -> bytes | None:
        try:
            return (self.files.path / name).read_bytes()
        except FileNotFoundError:
            if self.files.superseded():
                raise VanishedError(
                    f"{self.files.path} keeps changing while it is being read: try again"
                ) from None
            return None


def retried[T](attempt: Callable[[], T]) -> T:
    """Calls `attempt` again while the writer removes files that it was about to read."""
    for _ in range(ATTEMPTS - 1):
        with suppress(VanishedError):
            return attempt()
    return attempt()
