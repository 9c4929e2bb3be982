"""Rebuilds a recorder's state from its directory. It changes no file, and is safe beside a writer.

It applies the newest checkpoint, the log after it, and the journal's records that the log does not have yet.
"""

import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from thinghistory.core import ops
from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.delivery.window_feed import WindowFeed
from thinghistory.core.errors import StorageError
from thinghistory.core.history.history import SampleHistory
from thinghistory.core.history.losses import Losses
from thinghistory.core.idempotency import UsedKeys
from thinghistory.core.ingest import records
from thinghistory.core.state import SavedState, State
from thinghistory.core.time.instants import EARLIEST, SECOND
from thinghistory.core.time.spans import Spans, SpanSet, SpanSlots
from thinghistory.disk import key_files
from thinghistory.disk.backlog import BacklogFrame
from thinghistory.disk.encoding import codec, schema
from thinghistory.disk.files import frames
from thinghistory.disk.files.directory import Files, VanishedError, number_of
from thinghistory.disk.history.segments import Segment
from thinghistory.disk.key_files import KeyFile
from thinghistory.disk.wal.frame_times import span_of
from thinghistory.disk.wal.replay import Replay, replay

ATTEMPTS = 20


@attrs.frozen
class Image:
    """The contents of the files that change, by name, as they were at one moment."""

    journals: dict[str, bytes]
    checkpoint: dict[str, bytes]
    logs: dict[str, bytes]

    @classmethod
    def of(cls, files: Files) -> Image:
        """Reads the files. The journal comes first: whatever has left it by then is in the log."""
        for _ in range(ATTEMPTS):
            journals = _read(files, files.names("journal"))
            newest = files.names("checkpoint")[-1:]
            image = cls(journals, _read(files, newest), _read(files, files.names("log")))
            if list(image.checkpoint) == files.names("checkpoint")[-1:]:
                return image
        raise VanishedError(f"{files.path} keeps changing while it is being read: try again")


def _read(files: Files, names: list[str]) -> dict[str, bytes]:
    contents = {}
    for name in names:
        try:
            contents[name] = (files.path / name).read_bytes()
        except FileNotFoundError:
            continue  # the writer is done with it
        frames.refuse_newer(contents[name], files.path / name)
    return contents


@attrs.frozen
class Recovered:
    """The state from the checkpoint and the log, without the journal's records: see `journal_tail`."""

    state: State
    settings: dict[str, Any]
    log: Replay
    log_names: list[str]
    synced: int  # the checkpoint's serial
    checkpoint_size: int
    key_files: list[KeyFile]


def recover(files: Files, image: Image) -> Recovered:
    if not image.checkpoint:
        raise StorageError(f"{files.path} is not a recorder's directory: it has no checkpoint file")
    [(name, data)] = image.checkpoint.items()
    saved = _checkpoint(files, name, data)
    segments = tuple(Segment(files.sealed(file), *rest) for file, *rest in saved["segments"])
    evicted, damaged = (SpanSet(schema.load(SpanSlots, saved[name])) for name in ("lost", "damaged"))
    history = SampleHistory(segments, (), Losses(evicted, damaged, schema.load(Samples, saved["relics"])))
    stored_keys = [KeyFile(files.sealed(file), *rest) for file, *rest in saved["key_files"]]
    keys = key_files.load(stored_keys, saved["newest_keys"])
    state = State.load(schema.load(SavedState, saved["state"]), history, keys, dict(saved["parcels"]))
    logs = {name: data for name, data in image.logs.items() if name >= saved["log"]}
    log = replay(logs, saved["serial"], partial(BacklogFrame.within, files))
    for damage in log.damage:
        files.report(damage.file, damage.offset)
    if saved["log"] not in logs:
        files.report(saved["log"], 0)
        # Nothing tells whether the log had values, or of which times.
        for feed in state.registry.feeds.values():
            if isinstance(feed, WindowFeed):
                state.apply(ops.MarkDamaged(feed.timers))
    _apply(log, state)
    return Recovered(state, saved["settings"], log, list(logs), saved["serial"], len(data), stored_keys)


def catch_up(found: Recovered, files: Files, old: Image, new: Image) -> Recovered | None:
    """Brings the state that was recovered from `old` up to `new`, if the log has only grown since."""
    if not found.log.clean or [*old.checkpoint, *old.logs] != [*new.checkpoint, *new.logs]:
        return None
    name, end = found.log_names[-1], found.log.end
    if not new.logs[name].startswith(memoryview(old.logs[name])[:end]):
        return None  # the writer took back an append that failed
    log = replay({name: new.logs[name]}, found.log.serial, partial(BacklogFrame.within, files), skip=end)
    if not log.clean:
        return None
    _apply(log, found.state)
    return attrs.evolve(found, log=log)


def _apply(log: Replay, state: State) -> None:
    """Applies the log's operations, and marks the spans in which its damage may have taken values."""
    spans = []
    for op in log.ops():
        if log.missing and _lacks_definitions(op, state.catalog) and (span := span_of(op)):
            spans.append(span)
        state.apply(op)
    for time_range in log.missing:
        if time_range is None:
            spans.append((EARLIEST, max([state.wall, *(part.end for part in state.history.parts)])))
        elif time_range.seconds:
            spans.append((time_range.start * SECOND, (time_range.start + time_range.seconds) * SECOND))
    for start, end in spans:
        state.apply(ops.MarkDamaged(Spans.for_things(np.arange(len(state.catalog.thing_names)), start, end)))


def _lacks_definitions(op: ops.LoggedOp, catalog: Catalog) -> bool:
    """Returns whether it has values of unknown series, since damage took every copy of their definition."""
    if isinstance(op, ops.Records):
        return records.sound_part(op.data, catalog) != op.data
    blocks = op.blocks if isinstance(op, ops.Extend) else []
    return any(
        b.series.max() >= catalog.series_count or not catalog.series.live[b.series].all() for b in blocks
    )


def _checkpoint(files: Files, name: str, data: bytes) -> dict[str, Any]:
    """Decodes the first sound one of the two copies in a checkpoint file."""
    copies = [payload for _, _, payload in sound_frames(files, name, data) if any(payload)]
    if not copies:
        raise StorageError(
            f"{files.path / name} is damaged in both its copies: restore the directory from a backup"
        )
    saved: dict[str, Any] = codec.decode(zlib.decompress(copies[0]), partial(BacklogFrame.within, files))
    return saved if "key_files" in saved else _from_format_1(saved)


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    keys = UsedKeys()
    for key, used in saved["state"]["keys"]:
        keys.add(key, used)
    return saved | {
        "key_files": [],
        "newest_keys": keys.records(EARLIEST),
        "damaged": schema.FORMS[SpanSlots].dump(SpanSet().slots),
        "segments": [[*rest, size, size - 2 * length, length] for *rest, size, length in saved["segments"]],
    }


def sound_frames(files: Files, name: str, data: bytes) -> list[tuple[int, int, memoryview]]:
    """Returns the frames of a file that was written whole, and reports anything else in it as damage."""
    frames.refuse_newer(data, files.path / name)
    if not frames.version_of(data):
        files.report(name, 0)
    sound = []
    for start, end, payload in frames.scan(data):
        if payload is None:
            files.report(name, start)
        else:
            sound.append((start, end, payload))
    return sound


def journal_tail(state: State, journals: dict[str, bytes]) -> Iterator[ops.Records]:
    """Yields the journal's records that the log lacks. Apply each before asking for the next.

    They count as having arrived just after the log's last ones, or else at the journal's stamp.
    """
    now, wall = max([(state.now, state.wall), *map(records.read_stamp, journals.values())])
    for name, data in journals.items():
        number, (logged_file, logged_offset) = number_of(name), state.position
        offset = logged_offset if number == logged_file else records.FIRST_RECORD
        if number >= logged_file and (sound := records.sound_part(data[offset:], state.catalog)):
            yield ops.Records(
                sound, state.next_order, (number, offset + len(sound)), now, wall, recovered=True
            )


def open_files(path: Path) -> Files:
    if not path.is_dir():
        raise StorageError(
            f"{path} is not a recorder's directory: it {'is a file' if path.exists() else 'does not exist'}"
        )
    return Files(path)
