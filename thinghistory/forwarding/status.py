"""The status of aggregators, as plain values that hold no secret: from a forwarder, or from its directory."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from thinghistory.core.errors import StorageError, UnknownTokenError
from thinghistory.disk.follower import retried
from thinghistory.forwarding.queue import DIRECTORY, Queue, queue_names
from thinghistory.forwarding.sending.progress import PROGRESS, Progress
from thinghistory.recording.recorder import Recorder

_RETIRED = "it is no longer configured: its messages wait for an aggregator of this name"


def describe(
    queue: Queue, settings: Mapping[str, Any], lanes: Sequence[Progress], recorder: Recorder
) -> dict[str, Any]:
    """Returns an aggregator's status. `lag` is the age in seconds of the first message that waits."""
    waiting = [queue.waiting.status()]
    if settings["source"] is not None:
        with suppress(UnknownTokenError):
            waiting.append(recorder.consumer(settings["source"]).status())
    return {
        "name": queue.name,
        **settings,
        "queued": sum(status["uncleared"] for status in waiting),
        "lag": max(status["lag"] for status in waiting),
        "sent": sum(lane.sent for lane in lanes),
        "batches": sum(lane.batches for lane in lanes),
        "failures": sum(lane.failures for lane in lanes),
        "set_aside": queue.aside.status()["uncleared"],
        "error": next((lane.error for lane in lanes if lane.error), None),
    }


def noted(queues: Recorder, name: str, recorder: Recorder) -> dict[str, Any] | None:
    """Returns an aggregator's status as it last noted it. None unless it is configured or holds messages."""
    queue = Queue(queues, name)
    notes = queue.notes.values
    if "settings" not in notes:
        return None
    lanes = ["queue"] if notes["settings"]["source"] is None else ["queue", "source"]
    status = describe(
        queue, notes["settings"], [PROGRESS.load(notes.get(lane, {})) for lane in lanes], recorder
    )
    if status["listener"] is not None:
        return status
    return status | {"error": _RETIRED} if status["queued"] or status["set_aside"] else None


def retire(queue: Queue) -> None:
    """Notes that an aggregator is no longer configured. Its messages stay."""
    settings = queue.notes.get("settings")
    if settings and settings["listener"] is not None:
        with suppress(StorageError):
            queue.note(settings=settings | {"active": False, "source": None, "listener": None})


def stored_status(directory: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Returns `Forwarder.status()` for a directory. It only reads, so it works beside a service."""
    path = Path(directory, DIRECTORY)
    if not any(path.glob("checkpoint-*")):
        return []
    with Recorder(path, read_only=True) as queues, Recorder(directory, read_only=True) as recorder:
        found = retried(lambda: [noted(queues, name, recorder) for name in queue_names(queues)])
    return [status for status in found if status]
