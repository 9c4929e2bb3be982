"""The errors. Each is a `ThingHistoryError` and also the built-in error that a caller would expect."""


class ThingHistoryError(Exception):
    """The root of every error that this package raises."""


class InvalidValueError(ThingHistoryError, ValueError):
    """An argument or an input has a value that is not allowed."""


class InvalidTypeError(ThingHistoryError, TypeError):
    """An argument has a type that is not allowed."""


class UnknownTokenError(ThingHistoryError, KeyError):
    """No consumer is registered under a token."""

    __str__ = Exception.__str__  # KeyError's own would put the message in quotes


class StorageError(ThingHistoryError, OSError):
    """A directory or a database cannot be read or written."""


class ClosedError(ThingHistoryError, ValueError):
    """The recorder has been closed."""


class DrainTimeoutError(ThingHistoryError, TimeoutError):
    """A store did not take every closed entry in time."""


class MissingExtraError(ThingHistoryError, ImportError):
    """A feature needs packages that are not installed."""
