"""Histories and events as users get them, and the labels and ids that name them."""

import math
from collections.abc import Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Any

import attrs

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.core.time.instants import to_datetime
from thinghistory.store import documents

Label = str | int | float | bool

LABELS = ("labela", "labelb", "labelc", "labeld", "labele")
LONGEST_LABEL = 1024


@attrs.frozen
class Event:
    """One record of a history. Its `id` is the same in each replica, and after a revision."""

    id: str
    time_ns: int
    values: dict[str, Any]
    node: str
    expires: datetime | None
    priority: int
    availability: int

    @property
    def time(self) -> datetime:
        return to_datetime(self.time_ns)


@attrs.frozen
class History:
    """A chain of events in time order. A long one's `events` are fetched page by page, as they are read."""

    id: str
    labels: tuple[Label, ...]
    subject: dict[str, Any] | None
    sealed: bool
    created: datetime
    last_updated: datetime
    events: Sequence[Event]


def checked_labels(labels: object) -> tuple[Label, ...]:
    if not isinstance(labels, list | tuple):
        raise InvalidTypeError(f"labels must be a list, such as ['batch', 'B-1042'], not {brief(labels)}")
    if not 1 <= len(labels) <= len(LABELS):
        raise InvalidValueError(f"a history has one to five labels, not {len(labels)}")
    return tuple(
        _label(documents.plain(label, name), name) for label, name in zip(labels, LABELS, strict=False)
    )


def _label(label: object, name: str) -> Label:
    if not isinstance(label, Label):
        raise InvalidTypeError(f"{name} must be text, a number or a bool, not {brief(label)}")
    if isinstance(label, str) and len(label.encode(errors="replace")) > LONGEST_LABEL:
        raise InvalidValueError(f"{name} is longer than {LONGEST_LABEL:,} bytes")
    if isinstance(label, float) and not math.isfinite(label):
        raise InvalidValueError(f"{name} must be a finite number, not {label}")
    # JSON does not tell 7.0 from 7, so they name one history.
    return int(label) if isinstance(label, float) and label.is_integer() and abs(label) < 2**63 else label


def history_id(labels: Sequence[Label]) -> str:
    return blake2b(documents.pack(list(labels)), digest_size=16).hexdigest()


def event_id(history: str, time_ns: int, rank: int, source: int) -> str:
    return f"{history}:{time_ns}:{rank:x}:{source:x}"


def event_place(event: str) -> tuple[str, int, int, int]:
    """Returns the arguments from which `event_id` made `event`."""
    try:
        history, time_ns, rank, source = event.split(":")
        place = int(time_ns), int(rank, 16), int(source, 16)
    except ValueError, AttributeError:
        raise InvalidValueError(f"{brief(event)} is not the id of an event") from None
    if max(map(abs, place)) >= 2**63:
        raise InvalidValueError(f"{brief(event)} is not the id of an event")
    return documents.storable(history), *place


def number_for(data: str) -> int:
    """Returns 63 bits that stand for a text."""
    return int.from_bytes(blake2b(data.encode(errors="surrogatepass"), digest_size=8).digest()) >> 1
