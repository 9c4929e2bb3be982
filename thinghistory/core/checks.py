"""Checks of values that may come from JSON, such as configs and filters. Each names the path to the fault."""

from collections.abc import AsyncGenerator, Awaitable, Collection, Coroutine, Generator, Mapping
from typing import Any

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import nearest


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def integer(value: object, path: str, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
    if isinstance(value, float) and value.is_integer():  # JSON does not tell 50.0 from 50
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidTypeError(f"{path} must be a whole number, not {brief(value)}")
    if not lowest <= value <= highest:
        bound = f"at least {lowest:,}" if value < lowest else f"at most {highest:,}"
        raise InvalidValueError(f"{path} must be {bound}, not {value}")
    return value


def text(value: object, path: str) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{path} must be text, not {brief(value)}")
    if not value:
        raise InvalidValueError(f"{path} must not be empty")
    return value


def flag(value: object, path: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidTypeError(f"{path} must be true or false, not {brief(value)}")
    return value


def one_of(value: object, path: str, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InvalidValueError(f"{path} must be one of {', '.join(known)}, not {brief(value)}")
    return value


def fields(
    value: object, path: str, known: Collection[str], required: Collection[str] = ()
) -> dict[str, Any]:
    """An object that has the `required` fields, and none but the `known`."""
    if not isinstance(value, Mapping):
        raise InvalidTypeError(f"{path} must be an object, not {brief(value)}")
    for name in value:
        if name not in known:
            hint = nearest(str(name), known)
            raise InvalidValueError(f"{path} has no field {brief(name)}: did you mean {hint!r}?")
    for name in required:
        if value.get(name) is None:
            raise InvalidValueError(f"{path} needs {name!r}")
    return dict(value)


def finished(result: object, path: str) -> None:
    """Refuses the result of a callback whose work is yet to be done: its input must not be thrown away."""
    if isinstance(result, Awaitable | Generator | AsyncGenerator):
        if isinstance(result, Coroutine):
            result.close()
        raise InvalidTypeError(
            f"{path} must do its work before it returns, but it gave a {type(result).__name__}:"
            " use a plain function, with no async and no yield"
        )
