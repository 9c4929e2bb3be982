"""Helpers for error messages: suggestions, and showing users' text safely."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from thinghistory.core.errors import MissingExtraError


def brief(value: object) -> str:
    """Returns the `repr` of a value, cut to 80 characters."""
    try:
        text = repr(value)
    except ValueError, RecursionError:  # thousands of digits, or of levels
        return f"a huge {type(value).__name__}"
    return text if len(text) <= 80 else text[:77] + "..."


def suggestion(name: str, known: Collection[str]) -> str:
    """Returns the end of a message about an unknown name, or nothing if no name is known."""
    return f": did you mean {nearest(name, known)!r}?" if known else ""


def nearest(name: str, known: Iterable[str]) -> str:
    """Returns the known name that is most like `name`, ignoring case. `known` must not be empty."""
    return resembling(name, known, 0)[0]


def resembling(name: str, known: Iterable[str], least: float) -> list[str]:
    """Returns up to three known names with a likeness to `name` of `least` (0 to 1) or more, best first."""
    from difflib import get_close_matches

    lowered = {each.lower(): each for each in known}
    return [lowered[each] for each in get_close_matches(name[:100].lower(), lowered, cutoff=least)]


def printable(text: str) -> str:
    """Escapes control codes, so that the text is safe to print on a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wraps the imports of an optional feature, so that their failure gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs {error.name}: in the thinghistory checkout, run pip install '.[{extra}]'"
        ) from error
