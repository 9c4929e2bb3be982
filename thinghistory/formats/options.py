"""The options with which a caller settles what a file leaves ambiguous."""

import codecs
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import attrs

from thinghistory.core import checks
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.core.time.zones import zone

_option = partial(checks.setting, spell=lambda name: f"--{checks.dashed(name)}")


def _texts(given: str | float | Iterable[str | float] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    return (str(given),) if isinstance(given, str | int | float) else tuple(map(str, given))


def _zone(name: Any, option: str) -> Any:
    if name:
        zone(checks.text(name, option))
    return name


def _encoding(name: str, option: str) -> str:
    try:
        "a".encode(codecs.lookup(checks.text(name, option)).name)
    except LookupError, ValueError:
        raise InvalidValueError(
            "must name an encoding such as cp1251 or shift_jis", option, brief(name)
        ) from None
    return name


@attrs.frozen(kw_only=True)
class ReadOptions:
    """Each field is the command-line option of the same name."""

    thing: str | None = None
    thing_column: tuple[str, ...] = attrs.field(default=(), converter=_texts)
    time: tuple[str, ...] = attrs.field(default=(), converter=_texts)
    time_format: str | None = None
    date_order: str | None = _option(partial(checks.one_of, known=("dmy", "mdy", "ymd")), None)
    tz: str | None = _option(_zone, None)
    input_tz: str | None = _option(_zone, None)
    missing: tuple[str, ...] = attrs.field(default=(), converter=_texts)
    decimal: str | None = _option(partial(checks.one_of, known=("point", "comma")), None)
    encoding: str | None = _option(_encoding, None)
    sheet: str | None = None
    skip_bad_rows: bool = False

    def __attrs_post_init__(self) -> None:
        if self.thing is not None and self.thing_column:
            raise InvalidValueError("give --thing or --thing-column, not both")


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """Builds the options from a caller's keywords."""
    return ReadOptions(**checks.fields(given, "this call", attrs.fields_dict(ReadOptions), noun="option"))
