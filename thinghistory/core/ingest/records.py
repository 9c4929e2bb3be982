"""The raw record that `set` and `update` append to the journal, and its parsing into blocks.

A record is little-endian 64-bit words: a header, a time, one word per value, and then the packed values,
padded. A packed value's word is its length. The header has 16 bits of magic, 2 flags, a layout id of 24
bits and the record's length in 22 bits.
"""

import struct
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from thinghistory.core.catalog import Catalog
from thinghistory.core.columnar.arrays import Array, sizes_of
from thinghistory.core.columnar.values import PACKED
from thinghistory.core.history.block import Block, sort_rows
from thinghistory.core.time.instants import LIMIT, LIMIT_SECONDS, instant_ns, seconds_to_ns

_MAGIC = 0xFFF5  # as a float a NaN, and as text no UTF-8, so values seldom look like headers
IN_SECONDS = 1 << 47  # the time is a float of seconds, not nanoseconds: converting it in the call is slow
CONTINUED = 1 << 46  # the next record is part of the same update
_LENGTH = (1 << 22) - 1
_MAGIC_BITS, _SHAPE = (_MAGIC << 48) - (1 << 64), -(1 << 48) | _LENGTH  # as int64
UNWRITTEN = struct.pack("<Q", 0xFFF6_A5C3_96E1_D2B7)  # what a journal file holds where no record is yet

STAMP_AT, FIRST_RECORD = 16, 40  # offsets in a journal's buffer


def stamp(now: int, wall: int) -> bytes:
    """Encodes when records began to arrive after a pause. The records carry no time of arrival themselves."""
    return struct.pack("<3q", now, wall, ~(now ^ wall))


def read_stamp(data: bytes) -> tuple[int, int]:
    now, wall, check = struct.unpack("<3q", data[STAMP_AT:FIRST_RECORD].ljust(24, b"\0"))
    return (now, wall) if check == ~(now ^ wall) else (0, 0)


def header(layout: int, words: int, flags: int = 0) -> bytes:
    return (_MAGIC << 48 | flags | layout << 22 | words).to_bytes(8, "little")


def encode(layout: int, time_ns: int, bits: Sequence[int], packed: bytes, flags: int = 0) -> bytes:
    padding = -len(packed) % 8
    head = header(layout, 2 + len(bits) + (len(packed) + padding) // 8, flags)
    return struct.pack(f"<8sq{len(bits)}q{len(packed) + padding}s", head, time_ns, *bits, packed)


def encode_apart(
    layouts: Sequence[int], time_ns: int, bits: Sequence[int], packed: Sequence[bytes | None]
) -> bytes:
    """Encodes one update as a record for each value."""
    parts = zip(layouts, bits, packed, [CONTINUED] * (len(layouts) - 1) + [0], strict=True)
    return b"".join(encode(layout, time_ns, [word], text or b"", flag) for layout, word, text, flag in parts)


def _starts(words: Array) -> Array:
    """Returns the word at which each record starts, as far as they follow one another without a break."""
    length = int(words[0]) & _LENGTH if len(words) else 0
    if length > 2 and not len(words) % length and (words[::length] & _SHAPE == _MAGIC_BITS | length).all():
        return np.arange(0, len(words), length)  # all are of one length
    starts = np.flatnonzero(words.view("<u2")[3::4] == _MAGIC)
    ends = starts + (words[starts] & _LENGTH)
    if len(starts) and starts[0] == 0 and ends[-1] == len(words) and (ends[:-1] == starts[1:]).all():
        return starts
    following, chain, at = dict(zip(starts.tolist(), ends.tolist(), strict=True)), [], 0
    while at + 2 < following.get(at, 0) <= len(words):
        chain.append(at)
        at = following[at]
    return np.array(chain, np.int64)


def pieces(data: bytes, count: int) -> list[bytes]:
    """Cuts sound records into pieces of about `count` updates."""
    if len(data) <= 24 * count:
        return [data]
    words = np.frombuffer(data, "<i8")
    starts = _starts(words)
    lasts = starts[words[starts] & CONTINUED == 0][count - 1 : -1 : count]
    cuts = [0, *(8 * (lasts + (words[lasts] & _LENGTH))).tolist(), len(data)]
    return [data[start:end] for start, end in pairwise(cuts)]


def sound_part(data: bytes, catalog: Catalog) -> bytes:
    """Returns the whole updates at the start of a journal's unchecked tail, in which pages may be missing."""
    words = np.frombuffer(data, "<i8", len(data) // 8)
    words = words[: np.append(np.flatnonzero(words == np.frombuffer(UNWRITTEN, "<i8")), len(words))[0]]
    starts = _starts(words)
    heads, times = words[starts], words[starts + 1]
    widths = _widths(heads, catalog)
    timely = np.where(heads & IN_SECONDS, abs(times.view(np.float64)) < LIMIT_SECONDS, abs(times) < LIMIT)
    sound = np.logical_and.accumulate((widths > 0) & (widths + 2 <= heads & _LENGTH) & timely)
    return data[: 8 * int((starts + (heads & _LENGTH))[sound & (heads & CONTINUED == 0)].max(initial=0))]


def _layouts(heads: Array) -> Array:
    return (heads >> 22) & 0xFFFFFF


def _widths(heads: Array, catalog: Catalog) -> Array:
    """Returns each record's number of values, or 0 if its layout is unknown."""
    layouts = _layouts(heads)
    if not catalog.layout_count:
        return np.zeros_like(layouts)
    return np.asarray(catalog.layouts.width.take(layouts, mode="clip") * (layouts < catalog.layout_count))


def _in_ns(time: Array, heads: Array) -> Array:
    in_seconds = heads & IN_SECONDS != 0
    if in_seconds.any():
        rows = slice(None) if in_seconds.all() else in_seconds
        time[rows] = seconds_to_ns(time[rows].view(np.float64))
    return time


def extreme_times(data: bytes) -> Array:
    """Returns some of the records' times, among them the earliest and the latest."""
    words = np.frombuffer(data, "<i8")
    starts = _starts(words)
    time, heads = words[starts + 1], words[starts]
    if np.bitwise_and.reduce(heads) & IN_SECONDS:
        seconds = time.view(np.float64)
        return np.array([instant_ns(seconds.min()), instant_ns(seconds.max())])
    return _in_ns(time, heads)


def parse(data: bytes, catalog: Catalog, first_order: int) -> list[Block]:
    words = np.frombuffer(data, "<i8")
    starts = _starts(words)
    heads = words[starts]
    time = _in_ns(words[starts + 1], heads)
    order = np.arange(first_order, first_order + len(starts))
    if (continued := heads & CONTINUED != 0).any():
        order[1:] -= np.cumsum(continued[:-1])
    layouts, widths = _layouts(heads), _widths(heads, catalog)
    present = np.flatnonzero(np.bincount(widths)).tolist()
    blocks = []
    for width in filter(None, present):
        rows = slice(None) if len(present) == 1 else np.flatnonzero(widths == width)
        runs, (edges, times, orders, [at], _) = sort_rows(
            layouts[rows], time[rows], order[rows], starts[None, rows], None
        )
        series, kinds = catalog.columns_of(runs, width)
        bits = words[at + np.arange(2, 2 + width)[:, None]]
        packed = None
        if (kinds == PACKED).any():
            packed = _packed(
                data, 8 * (at + 2 + width), bits * np.repeat(kinds == PACKED, sizes_of(edges), axis=1)
            )
        blocks.append(Block(catalog.layouts.thing[runs], series, kinds, edges, times, orders, bits, packed))
    return blocks


def _packed(data: bytes, offsets: Array, lengths: Array) -> Array:
    ends, used = offsets + np.cumsum(lengths, axis=0), lengths > 0
    bounds = zip((ends - lengths)[used].tolist(), ends[used].tolist(), strict=True)
    packed = np.empty(lengths.shape, object)
    packed[used] = np.fromiter((data[start:end] for start, end in bounds), object)
    return packed
