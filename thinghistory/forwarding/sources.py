"""Checks that a consumer can be an aggregator's source."""

from collections.abc import Mapping

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.forwarding.config import ForwardingConfig
from thinghistory.recording.recorder import Recorder


def check_sources(
    recorder: Recorder, config: ForwardingConfig, planned: Mapping[str, HistoryParameters]
) -> None:
    """Refuses a source that does not exist or is mirrored.

    `planned` are the consumers that are about to be registered or replaced, by token.
    """
    known = {consumer.token: consumer for consumer in recorder.consumers()}
    for each in config.aggregators:
        if (token := each.source) is None:
            continue
        if token not in planned and token not in known:
            raise InvalidValueError(
                f"the source of the aggregator {each.name!r} is {token!r}, but no consumer has that token"
            )
        if planned[token].maintain_history_store if token in planned else "mirror" in known[token].status():
            raise InvalidValueError(
                f"the source of the aggregator {each.name!r} gives its entries to a store: register a second"
                f" consumer beside {token!r}"
            )
