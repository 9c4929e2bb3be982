"""Builds the status of a recorder and of its consumers, as plain values."""

from typing import Any

import attrs

from thinghistory.core.delivery.window_feed import WindowFeed
from thinghistory.core.registry import Registration
from thinghistory.core.time.instants import SECOND, to_datetime
from thinghistory.recording.engines.engine import Engine


def status_of(engine: Engine) -> dict[str, Any]:
    with engine.read() as state:
        parts, wall = state.history.parts, engine.clock.time_ns()
        feeds = [feed for feed in state.registry.feeds.values() if isinstance(feed, WindowFeed)]
        return {
            "things": len(state.catalog.thing_ids),
            "properties": state.catalog.live_count,
            "samples": state.samples,
            "open_windows": sum(len(feed.timers) for feed in feeds),
            "late_windows": state.registry.late,
            "history": {
                "bytes": sum(part.nbytes for part in parts),
                "limit": engine.history_limit,
                "samples": sum(part.samples for part in parts),
                "oldest": to_datetime(min((part.start for part in parts), default=None)),
            },
            "consumers": [describe(each, wall) for _, each in sorted(state.registry.registrations.items())],
            "damage": [attrs.asdict(each) for each in engine.damage()],
            "trouble": engine.trouble(),
        }


def describe(registration: Registration, wall: int) -> dict[str, Any]:
    """Returns a consumer's status. `lag` is the seconds since its first uncleared entry ended."""
    ring, parameters = registration.ring_at(wall), registration.parameters
    oldest = ring.ranges[0].size.earliest_end if ring.ranges else None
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
