"""The errors of forwarding."""

from thinghistory.core.errors import InvalidValueError, ThingHistoryError


class UnknownAggregatorError(ThingHistoryError, KeyError):
    """No aggregator has a name or an entity id."""

    __str__ = Exception.__str__


class InactiveAggregatorError(InvalidValueError):
    """The aggregator is configured with `active: false`."""


class ListenerError(ThingHistoryError, OSError):
    """A listener did not take a batch, and is to get it again: in `retry_after` seconds at the earliest."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RefusedError(ThingHistoryError, ValueError):
    """A listener will not take a batch, because of its size or of a message in it."""
