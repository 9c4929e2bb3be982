"""Reads the log back, and tells a torn end from damage.

Each frame has a serial number, and says up to which one the log was synced when it was written. After a
power cut any unsynced page may be missing, so the log ends at the first missing frame. If that frame is known
to have been synced, or is garbled rather than unwritten, it is damage, and the frames after it count.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import Any

import attrs

from thinghistory.core import ops
from thinghistory.disk import codec, frames
from thinghistory.disk.files import Damage

_SECTOR = bytes(512)


@attrs.define
class Replay:
    serial: int  # of the last frame that counts
    transactions: list[list[ops.Op]] = attrs.Factory(list)
    damage: list[Damage] = attrs.Factory(list)
    clean: bool = False  # whether appending can go on at `end` in the last file
    end: int = len(frames.HEADER)
    size: int = 0

    def ops(self) -> Iterator[ops.Op]:
        """The pages of one `extend` come together again: its rows arrived in one go."""
        for transaction in self.transactions:
            for is_extend, group in groupby(transaction, lambda op: isinstance(op, ops.Extend)):
                pieces: list[Any] = list(group)
                blocks = [block for piece in pieces for block in piece.blocks] if is_extend else []
                yield from [attrs.evolve(pieces[0], blocks=blocks)] if is_extend else pieces


def replay(logs: Mapping[str, bytes], after: int, makers: Mapping[str, Callable[..., Any]]) -> Replay:
    """The operations in these files, in order, that follow the serial `after`."""
    result, found, synced = Replay(after), dict[int, tuple[bool, ops.Op]](), after
    gaps: list[tuple[Damage, bool, int]] = []  # with whether it looks unwritten, and the serial before it
    latest = after
    for name, data in logs.items():
        result.end = len(frames.HEADER)
        if not data.startswith(frames.HEADER):
            gaps.append((Damage(name, 0), len(data) < len(frames.HEADER) or not data[0], latest))
        for start, end, payload in frames.scan(data):
            if payload is not None:
                serial, mark, more, op = codec.decode(payload, makers)
                found.setdefault(serial, (more, op))
                result.end, result.size = end, result.size + end - start
                synced, latest = max(synced, mark), max(latest, serial)
            elif end < len(data) or data.count(0, start) < end - start:
                unwritten = not data[start] or data.find(_SECTOR, start, end) >= 0
                gaps.append((Damage(name, start), unwritten, latest))
    suspects = [(damage, unwritten) for damage, unwritten, before in gaps if before >= synced]
    torn = not suspects or any(unwritten for _, unwritten in suspects)
    _gather(result, found, latest, synced if torn else latest)
    result.damage = [
        damage
        for damage, unwritten, before in gaps
        if before < synced or (not unwritten and (before < result.serial or not damage.offset))
    ]
    result.clean = bool(logs) and not gaps and result.serial == latest
    if not result.damage and len(found) < result.serial - after:
        result.damage, result.clean = [Damage(next(iter(logs)), result.end)], False
    return result


def _gather(result: Replay, found: dict[int, tuple[bool, ops.Op]], latest: int, sure: int) -> None:
    """Takes whole transactions, up to the first frame after `sure` that is missing."""
    transaction: list[ops.Op] = []
    for serial in range(result.serial + 1, latest + 1):
        if serial not in found and serial > sure:
            break
        more, op = found.get(serial, (True, None))
        transaction += [op] if op is not None else []
        if not more or (serial == sure < latest and serial not in found):
            result.transactions.append(transaction)
            result.serial, transaction = serial, []
