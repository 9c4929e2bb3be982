"""What messages share: remedies, and showing users' text safely."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from thinghistory.core.errors import MissingExtraError


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name that `name` most resembles, whatever its case. `known` must not be empty."""
    return resembling(name, known, 0)[0]


def resembling(name: str, known: Iterable[str], least: float) -> list[str]:
    """Up to three known names with at least that likeness to `name`, from 0 to 1. The nearest is first."""
    from difflib import get_close_matches

    lowered = {each.lower(): each for each in known}
    return [lowered[each] for each in get_close_matches(name[:100].lower(), lowered, cutoff=least)]


def printable(text: str) -> str:
    """Spells out the control codes, so that the text cannot command a terminal."""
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
