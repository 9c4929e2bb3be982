"""Declares the names under which a class is stored, apart from the names that it has in Python."""

from collections.abc import Callable
from typing import Any

type Stored = dict[str, Any]


class Form:
    """How one class is stored: its tag, if it has one, and the stored name of each field.

    A field whose value is untagged or a table also has the function that loads it.
    """

    def __init__(
        self, tag: str | None, kind: type, /, **fields: str | tuple[str, Callable[[Any], Any]]
    ) -> None:
        self.tag, self._kind = tag, kind
        self.names = {own: each if isinstance(each, str) else each[0] for own, each in fields.items()}
        self._loaders = {own: each[1] for own, each in fields.items() if not isinstance(each, str)}

    def dump(self, value: Any) -> Stored:
        return {name: getattr(value, own) for own, name in self.names.items()}

    def load(self, stored: Stored, **further: Any) -> Any:
        """Builds the value. A field that an earlier format lacks takes its default."""
        fields = {own: stored[name] for own, name in self.names.items() if name in stored}
        fields |= {own: load(fields[own]) for own, load in self._loaders.items() if own in fields}
        return self._kind(**fields | further)
