"""`HistoryParameters`: validated once, into frozen values that are equal if they mean the same."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache, partial
from typing import Any, Self

import attrs

from thinghistory.core import aggregates, checks
from thinghistory.core.aggregates.increase import METERS
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.core.time.durations import Duration, duration_ns
from thinghistory.core.time.grids import Months
from thinghistory.core.time.zones import zone

_LONGEST_DEFAULT_COOLDOWN = timedelta(seconds=5)


class _Default(timedelta):
    """A cooldown that was not given, and so follows the window through `attrs.evolve`."""


def _duration(value: Duration, field: str) -> timedelta:
    microseconds, rest = divmod(duration_ns(value, field, signed=field == "window_offset"), 1000)
    if rest:
        raise InvalidValueError("must be a whole number of microseconds", field, brief(value))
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


def _aggregates(value: Any, field: str) -> tuple[str, ...]:
    return aggregates.in_order(name.lower() for name in checks.patterns(value, field))


def _zone_name(value: str | tzinfo | None, field: str) -> str:
    value = "UTC" if value is None else value
    if isinstance(value, timezone):  # its name, such as CST from `astimezone()`, may be another zone's
        value = timezone(value.utcoffset(None))
    name = checks.name(str(value) if isinstance(value, tzinfo) else value, field)
    return "UTC" if zone(name) == UTC else str(zone(name))


def _urls(value: Any, field: str) -> tuple[str, ...]:
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(checks.name(url, field) for url in (value if many else [value]))


def _owner(value: Any, field: str) -> str:
    return checks.name(getattr(value, "name", value), field)


class _Settings:
    """Converts parameters to and from plain dicts, for JSON, YAML and storage."""

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**checks.fields(settings, cls.__name__, attrs.fields_dict(cls)))  # type: ignore[arg-type]

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields that are not at their defaults. Store URLs may hold passwords."""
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

    url: Any = checks.setting(checks.name, None, repr=False)
    replicas: Any = checks.setting(_urls, (), repr=False)
    expires_after: Any = checks.setting(_limit, None)
    priority: int = checks.setting(partial(checks.integer, lowest=-(1 << 31)), 0)
    availability: int | None = checks.setting(partial(checks.integer, lowest=1), None)
    update_table_name: str | None = checks.setting(checks.name, None)


def _store(value: Any, field: str) -> HistoryStoreParameters:
    return value if isinstance(value, HistoryStoreParameters) else HistoryStoreParameters.from_dict(value)


@attrs.frozen(kw_only=True, slots=False)
class HistoryParameters(_Settings):
    """Which properties a consumer gets, in which windows, and how they are kept for it.

    Durations are given as a `timedelta`, seconds or text, and read back as a `timedelta`; lists read back as
    tuples. Such fields are typed `Any`, since a type checker knows one type for both.
    """

    properties: Any = checks.setting(checks.patterns, None)
    properties_to_exclude: Any = checks.setting(checks.patterns, ())
    sampling_window: Any = checks.setting(_window, 0)
    cooldown_period: Any = checks.setting(_cooldown, None)
    compute: Any = checks.setting(_aggregates, ())
    timezone: Any = checks.setting(_zone_name, "UTC")
    window_offset: Any = checks.setting(_duration, 0)
    max_hold: Any = checks.setting(_limit, None)
    meter: str = checks.setting(partial(checks.one_of, known=METERS), "total")
    fill: str | None = checks.setting(partial(checks.one_of, known=("previous",)), None)
    max_count: int = checks.setting(checks.count, 0)
    max_age: Any = checks.setting(_duration, 0)
    max_bytes: int = checks.setting(checks.count, 0)
    persistent: bool | None = checks.setting(checks.flag, None)
    report_unchanged_properties: bool = checks.setting(checks.flag, False)
    report_initial_values: bool = checks.setting(checks.flag, False)
    ignore_existing_history: bool = checks.setting(checks.flag, False)
    changes_only: bool = checks.setting(checks.flag, False)
    maintain_history_store: bool = checks.setting(checks.flag, False)
    history_store_parameters: HistoryStoreParameters | None = checks.setting(_store, None)
    token_expiration: Any = checks.setting(_limit, None)
    owner_name: str | None = checks.setting(checks.name, None)
    owner_thing: Any = checks.setting(_owner, None)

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
