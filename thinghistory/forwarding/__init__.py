"""Store and forward: aggregators that batch messages for a listener, and playback of the store to them."""

from thinghistory.forwarding.aggregator import Aggregator
from thinghistory.forwarding.config import CONFIG_KEYS, AggregatorConfig, ForwardingConfig
from thinghistory.forwarding.errors import (
    InactiveAggregatorError,
    ListenerError,
    RefusedError,
    UnknownAggregatorError,
)
from thinghistory.forwarding.forwarder import Forwarder
from thinghistory.forwarding.messages import Batch
from thinghistory.forwarding.playback.playback import Playback
from thinghistory.forwarding.queue import SetAside
from thinghistory.forwarding.status import stored_status

__all__ = [
    "CONFIG_KEYS",
    "Aggregator",
    "AggregatorConfig",
    "Batch",
    "Forwarder",
    "ForwardingConfig",
    "InactiveAggregatorError",
    "ListenerError",
    "Playback",
    "RefusedError",
    "SetAside",
    "UnknownAggregatorError",
    "stored_status",
]
