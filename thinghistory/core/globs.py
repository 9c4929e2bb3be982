"""Matches names with globs, in which only `*` and `?` are special."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache


def literal_prefix(pattern: str) -> str:
    return pattern.partition("*")[0].partition("?")[0]


@lru_cache(maxsize=16_384)
def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]"))).match


def matches(pattern: str, name: str) -> bool:
    return bool(_matcher(pattern)(name)) if "*" in pattern or "?" in pattern else pattern == name


class PatternIndex:
    """Finds the owners of the patterns that match a name. It tries only those whose literal prefix fits."""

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
