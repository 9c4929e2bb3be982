"""Validates arguments and settings, for the library, the config file, the commands and HTTP alike.

A check takes a value and the name of its field. It returns the value in a standard form, or raises an
`InputError` that carries that name.
"""

from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Generator,
    Iterable,
    Mapping,
)
from numbers import Integral
from typing import Any

import attrs

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief, suggestion

type Check = Callable[[Any, str], Any]

MAX_NAME_BYTES = 1024


def setting(
    check: Check, default: Any = attrs.NOTHING, spell: Callable[[str], str] = str, **options: Any
) -> Any:
    """Declares an attrs field whose value goes through `check`. If its default is None, None is allowed.

    `spell` turns the field's name into the one that errors show, such as a config's key.
    """

    def convert(value: Any, field: Any) -> Any:
        return None if value is None and default is None else check(value, spell(field.name))

    return attrs.field(default=default, converter=attrs.Converter(convert, takes_field=True), **options)


def dashed(name: str) -> str:
    return name.replace("_", "-")


def integer(value: Any, field: str, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
    if type(value) is not int:
        # JSON may give a count as 50.0.
        whole = value.is_integer() if isinstance(value, float) else isinstance(value, Integral)
        if not whole or isinstance(value, bool):
            raise InvalidTypeError("must be a whole number", field, brief(value))
    if not lowest <= int(value) <= highest:
        bound = f"at least {lowest:,}" if value < lowest else f"at most {highest:,}"
        raise InvalidValueError(f"must be {bound}", field, brief(int(value)))
    return int(value)


def count(value: Any, field: str) -> int:
    return integer(value, field, 0)


def flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidTypeError("must be true or false", field, brief(value))
    return value


def text(value: object, field: str, *, may_be_empty: bool = False) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError("must be text", field, brief(value))
    if not (value or may_be_empty):
        raise InvalidValueError("must not be empty", field)
    return value


def name(value: Any, field: str) -> str:
    """Checks the name of a thing, a property or a token, and returns it as a plain `str`."""
    if type(value) is str and 0 < len(value) <= MAX_NAME_BYTES and value.isascii():
        return value
    try:
        size = len(text(value, field, may_be_empty=True)[: MAX_NAME_BYTES + 1].encode())
    except UnicodeEncodeError:
        raise InvalidValueError("must be valid Unicode", field, brief(value)) from None
    if not 0 < size <= MAX_NAME_BYTES:
        raise InvalidValueError("must be 1 to 1,024 bytes long", field, brief(value[:80]))
    return str.__str__(value)


def patterns(value: Any, field: str) -> tuple[str, ...]:
    """Checks one name or glob, or several, and returns them sorted and without repeats."""
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return tuple(sorted({name(each, f"a name in {field}") for each in (value if many else [value])}))


def sequence(value: object, field: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise InvalidTypeError("must be a list", field, type(value).__name__)  # it may hold secrets
    return list(value)


def one_of(value: object, field: str, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InvalidValueError(f"must be one of {', '.join(known)}", field, brief(value))
    return value


def fields(
    value: object, field: str, known: Collection[str], required: Collection[str] = (), noun: str = "field"
) -> dict[str, Any]:
    """Checks that a mapping has the `required` keys and only `known` ones, and returns it as a dict."""
    if not isinstance(value, Mapping):
        raise InvalidTypeError("must be an object", field, type(value).__name__)
    for key in value:
        if key not in known:
            raise InvalidValueError(f"has no {noun} {brief(key)}{suggestion(str(key), known)}", field)
    for key in required:
        if value.get(key) is None:
            raise InvalidValueError(f"needs {key!r}", field)
    return dict(value)


def finished(result: object, field: str) -> None:
    """Refuses a callback's result that is a coroutine or a generator: its work has not been done."""
    if isinstance(result, Awaitable | Generator | AsyncGenerator):
        if isinstance(result, Coroutine):
            result.close()
        raise InvalidTypeError(
            f"{field} must do its work before it returns, but it gave a {type(result).__name__}:"
            " use a plain function, with no async and no yield"
        )
