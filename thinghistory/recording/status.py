"""`Recorder.status()`: how a recorder is doing, as plain values."""

from typing import Any

import attrs

from thinghistory.core.times import to_datetime
from thinghistory.core.window_feed import WindowFeed
from thinghistory.recording.consumer import describe
from thinghistory.recording.engine import Engine
from thinghistory.recording.observer import Observer


def status_of(engine: Engine) -> dict[str, Any]:
    with engine as state:
        parts, wall = state.history.parts, engine.clock.time_ns()
        files = (
            engine.reading.files if isinstance(engine, Observer) else engine.storage and engine.storage.files
        )
        feeds = [feed for feed in state.registry.feeds.values() if isinstance(feed, WindowFeed)]
        return {
            "things": len(state.catalog.thing_ids),
            "properties": state.catalog.live_count,
            "samples": state.samples,
            "open_windows": sum(len(feed.timers) for feed in feeds),
            "late_windows": state.registry.late,
            "history": {
                "bytes": sum(part.nbytes for part in parts),
                "limit": engine.limit,
                "samples": sum(part.samples for part in parts),
                "oldest": to_datetime(min((part.start for part in parts), default=None)),
            },
            "consumers": [describe(each, wall) for _, each in sorted(state.registry.registrations.items())],
            "damage": [attrs.asdict(each) for each in (*files.damages(), *files.set_aside())]
            if files
            else [],
            "trouble": engine.keeper and engine.keeper.trouble,
        }
