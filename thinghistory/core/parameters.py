"""What a consumer asks for, checked once into frozen values that compare by meaning."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache
from numbers import Integral
from typing import Any, Self

import attrs

from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import nearest
from thinghistory.core.names import checked_name, checked_patterns
from thinghistory.core.time.instants import Duration, duration_ns, zone

SUFFIXES = {
    "avg": ".Avg",
    "min": ".Min",
    "max": ".Max",
    "n": ".N",
    "sum": ".Sum",
    "std": ".Std",
    "first": ".First",
    "time_avg": ".TimeAvg",
    "increase": ".Increase",
}
_LONGEST_DEFAULT_COOLDOWN = timedelta(seconds=5)


@attrs.frozen
class Months:
    """A window of calendar months, written `1mo` or `1y`."""

    count: int

    def __str__(self) -> str:
        return f"{self.count}mo" if self.count % 12 else f"{self.count // 12}y"


class _Default(timedelta):
    """A cooldown that was not given, and so follows the window through `attrs.evolve`."""


def checked_count(value: Any, field: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidTypeError(f"{field} must be a whole number, not {value!r:.60}")
    if not least <= int(value) < 1 << 63:
        raise InvalidValueError(f"{field} must be at least {least} and fit in 64 bits, not {value}")
    return int(value)


def _count(value: Any, field: str) -> int:
    return checked_count(value, field)


def _flag(value: Any, field: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidTypeError(f"{field} must be True or False, not {value!r:.60}")
    return value


def _duration(value: Duration, field: str) -> timedelta:
    microseconds, rest = divmod(duration_ns(value, field, signed=field == "window_offset"), 1000)
    if rest:
        raise InvalidValueError(f"{field} must be a whole number of microseconds, not {value!r}")
    return timedelta(microseconds=microseconds)


def _cooldown(value: Duration, field: str) -> timedelta | None:
    return None if isinstance(value, _Default) else _duration(value, field)


def _limit(value: Duration, field: str) -> timedelta | None:
    return _duration(value, field) or None


def _window(value: Duration | Months, field: str) -> timedelta | Months:
    text = str(value).strip() if isinstance(value, str | Months) else ""
    if calendar := re.fullmatch(r"([1-9]\d{0,2}) ?(?:mo|MS)|([1-9]\d?) ?(?:y|Y|YS)", text):
        return Months(int(calendar[1] or 0) + 12 * int(calendar[2] or 0))
    return _duration(text if isinstance(value, Months) else value, field)


def _known(name: Any, field: str, known: Iterable[str]) -> str:
    if checked_name(name, field) not in known:
        raise InvalidValueError(
            f"{field} has no {name!r}: did you mean {nearest(name, known)!r}? Known: {', '.join(known)}"
        )
    return str(name)


def _aggregates(value: Any, field: str) -> tuple[str, ...]:
    chosen = {_known(name.lower(), field, SUFFIXES) for name in checked_patterns(value, field)}
    return tuple(name for name in SUFFIXES if name in chosen)


def _meter(value: Any, field: str) -> str:
    return _known(value, field, ("total", "resetting"))


def _zone_name(value: str | tzinfo, field: str) -> str:
    if isinstance(value, timezone):  # its name, such as CST from `astimezone()`, may be another zone's
        value = timezone(value.utcoffset(None))
    name = checked_name(str(value) if isinstance(value, tzinfo) else value, field)
    return "UTC" if zone(name) == UTC else str(zone(name))


def _urls(value: Any, field: str) -> tuple[str, ...]:
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(checked_name(url, field) for url in (value if many else [value]))


def _owner(value: Any, field: str) -> str:
    return checked_name(getattr(value, "name", value), field)


def _field(default: Any, convert: Any, **options: Any) -> Any:
    """A field that goes through `convert(value, field_name)`. A default of `None` is left alone."""

    def converter(value: Any, field: Any) -> Any:
        return None if value is None and default is None else convert(value, field.name)

    return attrs.field(default=default, converter=attrs.Converter(converter, takes_field=True), **options)


class _Settings:
    """The plain form, for JSON, YAML and storage."""

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        if not isinstance(settings, Mapping):
            raise InvalidTypeError(
                f"{cls.__name__} must be a mapping of names to values, not {settings!r:.60}"
            )
        known = attrs.fields_dict(cls)  # type: ignore[arg-type]
        return cls(**{_known(name, cls.__name__, known): value for name, value in settings.items()})

    def to_dict(self) -> dict[str, Any]:
        """The fields that are not at their defaults. Store URLs may hold passwords."""
        usual = vars(_defaults(type(self)))  # type: ignore[arg-type]
        return {name: _plain(value) for name, value in vars(self).items() if value != usual[name]}


@cache
def _defaults(kind: type) -> object:
    return kind()


def _plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        units = {"d": 86_400 * 10**6, "h": 3600 * 10**6, "m": 60 * 10**6, "s": 10**6, "ms": 1000, "us": 1}
        size = value // timedelta(microseconds=1)
        return (
            next(f"{size // unit}{name}" for name, unit in units.items() if not size % unit) if size else "0s"
        )
    if isinstance(value, _Settings):
        return value.to_dict()
    return list(value) if isinstance(value, tuple) else str(value) if isinstance(value, Months) else value


@attrs.frozen(kw_only=True, slots=False)
class HistoryStoreParameters(_Settings):
    """Where and how a registration is mirrored. Without `availability`, every replica gets its events."""

    url: Any = _field(None, checked_name, repr=False)
    replicas: Any = _field((), _urls, repr=False)
    expires_after: Any = _field(None, _limit)
    priority: int = _field(0, lambda value, field: checked_count(value, field, -(1 << 31)))
    availability: int | None = _field(None, lambda value, field: checked_count(value, field, 1))
    update_table_name: str | None = _field(None, checked_name)


def _store(value: Any, field: str) -> HistoryStoreParameters:
    return value if isinstance(value, HistoryStoreParameters) else HistoryStoreParameters.from_dict(value)


@attrs.frozen(kw_only=True, slots=False)
class HistoryParameters(_Settings):
    """Which properties a consumer gets, in which windows, and how they are kept for it.

    Durations are given as a `timedelta`, seconds or text, and read back as a `timedelta`; lists read back as
    tuples. Such fields are typed `Any`, since a type checker knows one type for both.
    """

    properties: Any = _field(None, checked_patterns)
    properties_to_exclude: Any = _field((), checked_patterns)
    sampling_window: Any = _field(0, _window)
    cooldown_period: Any = _field(None, _cooldown)
    compute: Any = _field((), _aggregates)
    timezone: Any = _field("UTC", lambda value, field: _zone_name("UTC" if value is None else value, field))
    window_offset: Any = _field(0, _duration)
    max_hold: Any = _field(None, _limit)
    meter: str = _field("total", _meter)
    max_count: int = _field(0, _count)
    max_age: Any = _field(0, _duration)
    max_bytes: int = _field(0, _count)
    persistent: bool | None = _field(None, _flag)
    report_unchanged_properties: bool = _field(False, _flag)
    report_initial_values: bool = _field(False, _flag)
    ignore_existing_history: bool = _field(False, _flag)
    changes_only: bool = _field(False, _flag)
    maintain_history_store: bool = _field(False, _flag)
    history_store_parameters: HistoryStoreParameters | None = _field(None, _store)
    token_expiration: Any = _field(None, _limit)
    owner_name: str | None = _field(None, checked_name)
    owner_thing: Any = _field(None, _owner)

    def __attrs_post_init__(self) -> None:
        if self.cooldown_period is None:
            object.__setattr__(
                self, "cooldown_period", _Default(seconds=self._default_cooldown().total_seconds())
            )
        if self.changes_only and self.sampling_window:
            raise InvalidValueError("changes_only applies to single updates: leave it or sampling_window out")
        if self.history_store_parameters and not self.maintain_history_store:
            raise InvalidValueError("history_store_parameters needs maintain_history_store=True")

    def _default_cooldown(self) -> timedelta:
        window = self.sampling_window
        return (
            _LONGEST_DEFAULT_COOLDOWN
            if isinstance(window, Months)
            else min(window, _LONGEST_DEFAULT_COOLDOWN)
        )

    def to_dict(self) -> dict[str, Any]:
        plain = super().to_dict() | {"cooldown_period": _plain(self.cooldown_period)}
        if self.cooldown_period == self._default_cooldown():
            del plain["cooldown_period"]
        return plain
