"""How a recorder and its consumers are doing, as plain values."""

from typing import Any

import attrs

from thinghistory.core.delivery.window_feed import WindowFeed
from thinghistory.core.registry import Registration
from thinghistory.core.time.instants import SECOND, to_datetime
from thinghistory.recording.engines.live import Engine
from thinghistory.recording.engines.read_only import Observer


def status_of(engine: Engine) -> dict[str, Any]:
    with engine as state:
        parts, wall = state.history.parts, engine.clock.time_ns()
        storage = engine.reading if isinstance(engine, Observer) else engine.storage
        damage = [*storage.files.damages(), *storage.files.set_aside()] if storage else []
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
            "damage": [attrs.asdict(each) for each in damage],
            "trouble": engine.keeper and engine.keeper.trouble,
        }


def describe(registration: Registration, wall: int) -> dict[str, Any]:
    """`lag` is the seconds since the first uncleared entry ended."""
    registration.limit(wall)
    ring, parameters = registration.ring, registration.parameters
    oldest = ring.parcels[0].summary[1] if ring.parcels else None
    return {
        "token": registration.token,
        "things": list(registration.things),
        "parameters": {k: v for k, v in parameters.to_dict().items() if k != "history_store_parameters"},
        "persistent": parameters.persistent,
        "owner_name": parameters.owner_name,
        "owner_thing": parameters.owner_thing,
        "sequence": ring.last,
        "cleared": ring.cleared,
        "uncleared": ring.count,
        "pending": ring.count_after(ring.position),
        "lost": ring.dropped,
        "lag": 0.0 if oldest is None else max(0.0, (wall - oldest) / SECOND),
    }
