"""Names of things, properties and tokens: what is allowed, and matching them with globs."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from thinghistory.core.errors import InvalidTypeError, InvalidValueError

MAX_BYTES = 1024


def checked_name(name: Any, field: str) -> str:
    if type(name) is str and 0 < len(name) <= MAX_BYTES and name.isascii():
        return name
    if not isinstance(name, str):
        raise InvalidTypeError(f"{field} must be text, not {name!r:.60}")
    try:
        size = len(name[: MAX_BYTES + 1].encode())
    except UnicodeEncodeError:
        raise InvalidValueError(f"{field} is not valid Unicode: {name!r:.60}") from None
    if not 0 < size <= MAX_BYTES:
        raise InvalidValueError(f"{field} must be 1 to 1,024 bytes long: {name[:60]!r}")
    return str.__str__(name)


def checked_patterns(patterns: Any, field: str) -> tuple[str, ...]:
    """One name or glob, or several, in a form that compares by meaning."""
    if isinstance(patterns, str | bytes) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    return tuple(sorted({checked_name(pattern, f"a name in {field}") for pattern in patterns}))


def literal_prefix(pattern: str) -> str:
    return pattern.partition("*")[0].partition("?")[0]


@lru_cache(maxsize=16_384)
def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]"))).match


def matches(pattern: str, name: str) -> bool:
    """Only `*` and `?` are special."""
    return bool(_matcher(pattern)(name)) if "*" in pattern or "?" in pattern else pattern == name


class PatternIndex:
    """Finds whose patterns match a name, without trying each of thousands."""

    def __init__(self) -> None:
        self._by_prefix: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self._lengths: Counter[int] = Counter()

    def add(self, owner: str, patterns: Iterable[str]) -> None:
        for pattern in patterns:
            self._by_prefix[prefix := literal_prefix(pattern)].append((pattern, owner))
            self._lengths[len(prefix)] += 1

    def remove(self, owner: str, patterns: Iterable[str]) -> None:
        for pattern in patterns:
            self._by_prefix[prefix := literal_prefix(pattern)].remove((pattern, owner))
            self._lengths -= Counter([len(prefix)])
            if not self._by_prefix[prefix]:
                del self._by_prefix[prefix]

    def owners(self, name: str) -> set[str]:
        candidates = (pair for length in self._lengths for pair in self._by_prefix.get(name[:length], ()))
        return {owner for pattern, owner in candidates if matches(pattern, name)}
