"""What a caller can say about a file where the file itself cannot settle it."""

import codecs
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import nearest
from thinghistory.core.time.instants import zone


def _texts(given: str | float | Iterable[str | float] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    return (str(given),) if isinstance(given, str | int | float) else tuple(map(str, given))


@attrs.frozen(kw_only=True)
class ReadOptions:
    """Each field is the command-line option of the same name."""

    thing: str | None = None
    thing_column: tuple[str, ...] = attrs.field(default=(), converter=_texts)
    time: tuple[str, ...] = attrs.field(default=(), converter=_texts)
    time_format: str | None = None
    date_order: str | None = None
    tz: str | None = None
    input_tz: str | None = None
    missing: tuple[str, ...] = attrs.field(default=(), converter=_texts)
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_bad_rows: bool = False

    def __attrs_post_init__(self) -> None:
        if self.thing is not None and self.thing_column:
            raise InvalidValueError("give --thing or --thing-column, not both")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise InvalidValueError(f"--date-order must be dmy, mdy or ymd, not {self.date_order!r}")
        if self.decimal not in (None, "point", "comma"):
            raise InvalidValueError(f"--decimal must be point or comma, not {self.decimal!r}")
        for name in filter(None, (self.tz, self.input_tz)):
            zone(name)
        if self.encoding is not None:
            try:
                "a".encode(codecs.lookup(self.encoding).name)
            except LookupError, ValueError:
                raise InvalidValueError(
                    f"--encoding must name an encoding such as cp1251 or shift_jis, not {self.encoding!r}"
                ) from None


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """Options from a caller's keywords."""
    known = attrs.fields_dict(ReadOptions)
    for name in given.keys() - known.keys():
        raise InvalidTypeError(f"there is no option {name!r}; the nearest is {nearest(name, known)!r}")
    return ReadOptions(**given)
