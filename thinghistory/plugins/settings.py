"""A section of the config file. An error names the key and the cause, and never repeats a value."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from thinghistory.core import checks
from thinghistory.core.errors import InputError, InvalidTypeError, InvalidValueError
from thinghistory.core.time.durations import Duration, duration_ns
from thinghistory.core.time.instants import SECOND

_REQUIRED: Any = object()
_text = partial(checks.text, may_be_empty=True)
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


class Settings(Mapping[str, Any]):
    """A mapping in whose keys `-` and `_` are alike.

    `path` is its place in the file, and `name` the name of the plug-in that it is for.
    """

    def __init__(self, values: object = None, path: str = "", name: str = "") -> None:
        self.path, self.name = path, name
        if not isinstance(values, Mapping | None):
            raise InvalidTypeError(f"{path or 'the config'} must be a mapping, not {_kind(values)}")
        self._values = {checks.dashed(str(key)): value for key, value in (values or {}).items()}
        if len(self._values) < len(values or {}):
            raise InvalidValueError(f"{path or 'the config'} has a key twice, once with - and once with _")

    def __getitem__(self, key: str) -> Any:
        return self._values[checks.dashed(str(key))]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def where(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def only(self, *known: str) -> None:
        """Refuses any other key."""
        checks.fields(self, self.path or "the config", [*map(checks.dashed, known)], noun="key")

    def checked(self, key: str, check: checks.Check, default: Any = _REQUIRED) -> Any:
        """Returns the checked value, or the default. An error shows the value's type, but not the value."""
        if (value := self.get(key)) is None:
            if default is _REQUIRED:
                raise InvalidValueError("is required", self.where(key))
            return default
        try:
            return check(value, self.where(key))
        except InvalidTypeError as error:
            remedy = ": put it in quotes" if check is _text and not isinstance(value, list | dict) else ""
            raise InvalidTypeError(error.problem, error.field, _kind(value) + remedy) from None
        except InvalidValueError as error:
            raise InvalidValueError(error.problem, error.field) from None

    def text(self, key: str, default: str | None = _REQUIRED) -> Any:
        return self.checked(key, _text, default)

    def integer(self, key: str, default: int | None = _REQUIRED) -> Any:
        return self.checked(key, checks.integer, default)

    def flag(self, key: str, default: bool = _REQUIRED) -> Any:
        return self.checked(key, checks.flag, default)

    def choice(self, key: str, known: Collection[str], default: str = _REQUIRED) -> Any:
        return self.checked(key, partial(checks.one_of, known=known), default)

    def texts(self, key: str, default: list[str] = _REQUIRED) -> list[str]:
        """Returns a list of texts. A single text counts as a list of one."""
        values = (
            [self[key]] if isinstance(self.get(key), str) else self.checked(key, checks.sequence, default)
        )
        if not all(isinstance(each, str) for each in values):
            raise InvalidTypeError("must be a list of texts: put each in quotes", self.where(key))
        return list(values)

    def seconds(self, key: str, default: Duration) -> float:
        """Returns a duration such as `10s` in seconds. It must be more than zero."""
        nanoseconds = duration_ns(default if self.get(key) is None else self[key], self.where(key))
        if not nanoseconds:
            raise InvalidValueError("must be longer than 0s", self.where(key))
        return nanoseconds / SECOND

    def sections(self, key: str) -> list[Settings]:
        """Returns a list of mappings, which is empty if the key is left out."""
        return [
            Settings(each, f"{self.where(key)}[{n}]")
            for n, each in enumerate(self.checked(key, checks.sequence, []))
        ]

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Puts the key's place before the message of an error in its value."""
        try:
            yield
        except InputError as error:
            raise error.within(self.where(key)) from None


def _kind(value: object) -> str:
    return "a mapping" if isinstance(value, Mapping) else _KINDS.get(type(value), type(value).__name__)
