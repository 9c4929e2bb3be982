"""A digest's summary of one history: a list of slots that SQL fills and Python merges.

Merging the summaries of two sets of events gives the summary of their union, whatever their order. That is
what makes a run incremental, and lets a digest outlive its events. Summaries are stored, so the order and
the forms of the slots that a definition gives must stay.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgpack

Summary = Sequence[Any]

START = 0  # the slot of the first event that matches the digest's `eventFilter`


class Place(NamedTuple):
    """Where an event lies in its history."""

    time_ns: int
    rank: int
    source: int


class Settled(NamedTuple):
    """The summary of a history without the stored events from `until` on, which is in nanoseconds.

    When one of those is revised, only they are read again.
    """

    until: int
    summary: Summary | None


# A slot that has found an event holds the text "time rank source json".


def time_of(found: str) -> int:
    return int(found.partition(" ")[0])


def place_of(found: str) -> Place:
    return Place(*map(int, found.split(" ", 3)[:3]))


def json_of(found: str) -> str:
    return found.split(" ", 3)[3]


def earlier(left: str, right: str) -> str:
    gap = time_of(right) - time_of(left)
    return left if gap > 0 or (not gap and place_of(left) < place_of(right)) else right


def later(left: str, right: str) -> str:
    return right if earlier(left, right) is left else left


def pack(summaries: Iterable[tuple[Summary | None, Settled | None]]) -> list[bytes | None]:
    packer = msgpack.Packer(default=float)  # for a sum past 64 bits
    forms = ({"total": summary, "settled": settled} if settled else summary for summary, settled in summaries)
    return [None if form is None else packer.pack(form) for form in forms]


def unpack(packed: bytes | None) -> tuple[Summary | None, Settled | None]:
    stored = None if packed is None else msgpack.unpackb(packed, use_list=False)
    return (stored["total"], Settled(*stored["settled"])) if isinstance(stored, dict) else (stored, None)
