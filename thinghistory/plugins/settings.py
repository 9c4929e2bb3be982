"""A section of the config file. An error names the key and the cause, and never repeats a value."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import nearest
from thinghistory.core.time.instants import SECOND, Duration, duration_ns

_REQUIRED: Any = object()
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


class Settings(Mapping[str, Any]):
    """A mapping in whose keys `-` and `_` are alike. `path` is its place in the file, and `name` the name
    of the plug-in that it is for."""

    def __init__(self, values: object = None, path: str = "", name: str = "") -> None:
        self.path, self.name = path, name
        if not isinstance(values, Mapping | None):
            raise InvalidTypeError(f"{path or 'the config'} must be a mapping, not {_kind(values)}")
        self._values = {_spelling(key): value for key, value in (values or {}).items()}
        if len(self._values) < len(values or {}):
            raise InvalidValueError(f"{path or 'the config'} has a key twice, once with - and once with _")

    def __getitem__(self, key: str) -> Any:
        return self._values[_spelling(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def where(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def only(self, *known: str) -> None:
        """Refuses any other key."""
        if unknown := self._values.keys() - map(_spelling, known):
            key = min(unknown)
            hint = f"did you mean {nearest(key, known)!r}?" if known else "there are none"
            raise InvalidValueError(f"{self.where(key[:60])} is not a known key: {hint}")

    def _typed(self, key: str, kind: type, default: Any) -> Any:
        value = self.get(key)
        if value is None:
            if default is _REQUIRED:
                raise InvalidValueError(f"{self.where(key)} is required")
            return default
        if type(value) is not kind:
            remedy = ": put it in quotes" if kind is str and not isinstance(value, list | dict) else ""
            raise InvalidTypeError(f"{self.where(key)} must be {_KINDS[kind]}, not {_kind(value)}{remedy}")
        return value

    def text(self, key: str, default: str | None = _REQUIRED) -> Any:
        return self._typed(key, str, default)

    def integer(self, key: str, default: int | None = _REQUIRED) -> Any:
        return self._typed(key, int, default)

    def flag(self, key: str, default: bool = _REQUIRED) -> Any:
        return self._typed(key, bool, default)

    def choice(self, key: str, known: Collection[str], default: str = _REQUIRED) -> str:
        value: str = self.text(key, default)
        if value not in known:
            raise InvalidValueError(f"{self.where(key)} must be one of {', '.join(known)}")
        return value

    def texts(self, key: str, default: list[str] = _REQUIRED) -> list[str]:
        """One text, or a list of them."""
        values = [self[key]] if isinstance(self.get(key), str) else self._typed(key, list, default)
        if not all(isinstance(each, str) for each in values):
            raise InvalidTypeError(f"{self.where(key)} must be a list of texts: put each in quotes")
        return list(values)

    def seconds(self, key: str, default: Duration) -> float:
        """A duration such as `10s`, longer than none."""
        nanoseconds = duration_ns(default if self.get(key) is None else self[key], self.where(key))
        if not nanoseconds:
            raise InvalidValueError(f"{self.where(key)} must be longer than 0s")
        return nanoseconds / SECOND

    def sections(self, key: str) -> list[Settings]:
        """A list of mappings, which may be left out."""
        return [
            Settings(each, f"{self.where(key)}[{n}]") for n, each in enumerate(self._typed(key, list, []))
        ]

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Puts the key's place before the message of an error in its value."""
        try:
            yield
        except (InvalidValueError, InvalidTypeError) as error:
            raise type(error)(f"{self.where(key)}: {error}") from None


def _spelling(key: object) -> str:
    return str(key).replace("_", "-")


def _kind(value: object) -> str:
    return "a mapping" if isinstance(value, Mapping) else _KINDS.get(type(value), type(value).__name__)
