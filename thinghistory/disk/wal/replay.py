"""Reads the log back, and tells a torn end from damage.

Each frame has a serial number, and says up to which one the log was synced when it was written. After a
power cut any unsynced page may be missing, so the log ends at the first missing frame. If that frame is known
to have been synced, or is garbled rather than unwritten, it is damage, and the frames after it count.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, groupby
from typing import Any, NamedTuple

import attrs

from thinghistory.core import ops
from thinghistory.disk.encoding import codec
from thinghistory.disk.encoding.schema import FrameAddress
from thinghistory.disk.files import frames
from thinghistory.disk.files.directory import Damage
from thinghistory.disk.wal.frame_times import TimeRange

_SECTOR = bytes(512)


class Frame(NamedTuple):
    serial: int
    synced: int  # the last serial that was known to be on disk
    more: bool  # whether the transaction goes on
    op: ops.LoggedOp
    earlier_times: Sequence[TimeRange] = ()  # format 1 has none


class _Gap(NamedTuple):
    """Bytes that are not a sound frame."""

    damage: Damage
    unwritten: bool  # whether it looks so
    after: int  # the last serial before it


@attrs.define
class Replay:
    serial: int  # of the last frame that counts
    transactions: list[list[ops.LoggedOp]] = attrs.Factory(list)
    damage: list[Damage] = attrs.Factory(list)
    missing: list[TimeRange | None] = attrs.Factory(list)  # what is known of each run of damaged frames
    clean: bool = False  # whether appending can go on at `end` in the last file
    end: int = len(frames.HEADER)
    size: int = 0

    def ops(self) -> Iterator[ops.LoggedOp]:
        """Yields the operations, with the frames of one `extend` joined into one operation again."""
        for transaction in self.transactions:
            for is_extend, group in groupby(transaction, lambda op: isinstance(op, ops.Extend)):
                pieces: list[Any] = list(group)
                blocks = [block for piece in pieces for block in piece.blocks] if is_extend else []
                yield from [attrs.evolve(pieces[0], blocks=blocks)] if is_extend else pieces


def replay(
    logs: Mapping[str, bytes],
    after: int,
    opened: Callable[[FrameAddress], Any],
    skip: int = len(frames.HEADER),
) -> Replay:
    """Returns the operations in these files after the serial `after`, skipping `skip` bytes of each."""
    result, found, gaps = Replay(after), dict[int, Frame](), list[_Gap]()
    synced = latest = after
    for name, data in logs.items():
        result.end = skip
        if not frames.version_of(data):
            gaps.append(_Gap(Damage(name, 0), len(data) < len(frames.HEADER) or not data[0], latest))
        for start, end, payload in frames.scan(data, skip):
            if payload is not None:
                frame = Frame(*codec.decode(payload, opened))
                found.setdefault(frame.serial, frame)
                result.end, result.size = end, result.size + end - start
                synced, latest = max(synced, frame.synced), max(latest, frame.serial)
            elif end < len(data) or data.count(0, start) < end - start:
                unwritten = not data[start] or data.find(_SECTOR, start, end) >= 0
                gaps.append(_Gap(Damage(name, start), unwritten, latest))
    suspects = [gap for gap in gaps if gap.after >= synced]
    torn = not suspects or any(gap.unwritten for gap in suspects)
    _gather(result, found, latest, synced if torn else latest)
    result.damage = [
        gap.damage
        for gap in gaps
        if gap.after < synced or (not gap.unwritten and (gap.after < result.serial or not gap.damage.offset))
    ]
    if not result.damage and len(found) < result.serial - after:
        result.damage = [Damage(next(iter(logs)), result.end)]
    result.clean = bool(logs) and not (gaps or result.damage) and result.serial == latest
    return result


def _gather(result: Replay, found: dict[int, Frame], latest: int, sure: int) -> None:
    """Takes whole transactions, up to the first frame after `sure` that is missing."""
    transaction: list[ops.LoggedOp] = []
    first = result.serial + 1
    for serial in range(first, latest + 1):
        if frame := found.get(serial):
            transaction.append(frame.op)
        elif serial > sure:
            break
        elif serial == first or serial - 1 in found:
            result.missing.append(_range_from(serial, found))
        ends_transaction = not frame.more if frame else serial == sure
        if ends_transaction:
            result.transactions.append(transaction)
            result.serial, transaction = serial, []


def _range_from(serial: int, found: dict[int, Frame]) -> TimeRange | None:
    """Returns a time range that covers a missing frame, as the next intact frame states it."""
    witness = next(found[later] for later in count(serial) if later in found)
    ranges = (TimeRange(*each) for each in witness.earlier_times)
    return next((each for each in ranges if each.frames >= witness.serial - serial), None)
