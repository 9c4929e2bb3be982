"""The errors. Each is a `ThingHistoryError` and also the built-in error that a caller would expect."""

from typing import Self


class ThingHistoryError(Exception):
    """The root of every error that this package raises."""


class InputError(ThingHistoryError):
    """A mistake in an argument or an input, such as "max_count must be a whole number, not 'many'".

    `field` names what is wrong, `problem` says why, and `given` shows its value, where those are known.
    """

    def __init__(self, problem: str, field: str = "", given: str = "") -> None:
        super().__init__(f"{field} {problem}".lstrip() + (f", not {given}" if given else ""))
        self.problem, self.field, self.given = problem, field, given

    def renamed(self, field: str) -> InputError:
        """Returns the same error with the name that the user knows its field by, such as an option."""
        kind = InvalidTypeError if isinstance(self, TypeError) else InvalidValueError
        return kind(self.problem, field, self.given)

    def within(self, place: str, joint: str = ": ") -> InputError:
        """Returns the same error with the place of its field, such as a config's section, in front."""
        return self.renamed(f"{place}{joint}{self.field}".rstrip())


class InvalidValueError(InputError, ValueError):
    """An argument or an input has a value that is not allowed."""


class InvalidTypeError(InputError, TypeError):
    """An argument has a type that is not allowed."""


class TokenConflictError(InvalidValueError):
    """A token is registered with other things or parameters. `conflict` says what differs."""

    def __init__(self, conflict: str) -> None:
        super().__init__(f"{conflict}: pass replace=True to change it")
        self.conflict = conflict

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.conflict,)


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
