"""The validated settings of aggregators. No error or repr shows a listener's URL or headers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import attrs

from thinghistory.core import checks
from thinghistory.core.errors import InputError, InvalidTypeError, InvalidValueError
from thinghistory.core.messages import suggestion
from thinghistory.core.time.durations import duration_ns
from thinghistory.forwarding.messages import DATA_TYPES, Listener

CONFIG_KEYS = ("aggregators", "listener-base-url", "playback-target")

_field = partial(checks.setting, spell=checks.dashed)
_LONGEST_NAME = 255
_LONGEST_WAIT = 366 * 86_400_000
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_OWN_HEADERS = ("idempotency-key", "content-length", "transfer-encoding")


def _whole(value: object, key: str, lowest: int = 0, highest: int = 2**63 - 1) -> int:
    """Checks a whole number, which may be given as digits, as it comes from the environment."""
    if isinstance(value, str) and re.fullmatch("[0-9]{1,19}", value):
        value = int(value)
    return checks.integer(value, key, lowest, highest)


def _milliseconds(value: object, key: str, lowest: int = 0) -> int:
    if isinstance(value, timedelta) or (isinstance(value, str) and value[-1:].isalpha()):
        value = duration_ns(value, key) // 10**6
    return _whole(value, key, lowest, _LONGEST_WAIT)


def _flag(value: object, key: str) -> bool:
    return checks.flag({"true": True, "false": False}.get(str(value), value), key)


def _name(value: object, key: str) -> str:
    name = checks.text(value, key)
    if not name.isprintable() or len(name.encode()) > _LONGEST_NAME:
        raise InvalidValueError(f"must be printable, and {_LONGEST_NAME} bytes long at most", key)
    return name


def _url(value: object, key: str) -> str:
    text = value.strip() if isinstance(value, str) else ""
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not text.isprintable():
        raise InvalidValueError("must be a URL such as https://example.org/ingest", key)
    return text


def _headers(value: object, key: str) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidTypeError("must map the names of headers to their values", key)
    for name, text in value.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise InvalidValueError("has a name that HTTP does not allow", key)
        if name.lower() in _OWN_HEADERS:
            raise InvalidValueError(f"cannot set {name}, which differs for each batch", key)
        if not isinstance(text, str) or not re.fullmatch("[ -~]+", text.strip()):
            raise InvalidValueError(f"{key}.{name} must be one line of ASCII text; put a number in quotes")
    return {name: text.strip() for name, text in value.items()}


def _callable(value: object, key: str) -> object:
    if not callable(value):
        raise InvalidTypeError("must be callable; a URL goes in listener-url", key)
    return value


@attrs.frozen(kw_only=True)
class AggregatorConfig:
    """One aggregator. A time is in milliseconds, or is a `timedelta` or text with a unit, such as "10s"."""

    name: str = _field(_name)
    entity_id: int = _field(_whole)
    data_type: str = _field(partial(checks.one_of, known=DATA_TYPES))
    entity_type: str = _field(partial(checks.one_of, known=["jobconfig"]), "jobconfig")
    account_id: int | None = _field(_whole, None)
    active: bool = _field(_flag, True)
    completion_size: int = _field(partial(_whole, lowest=1, highest=1_000_000), 200)
    completion_timeout: int = _field(_milliseconds, 10_000)
    completion_max_wait: int | None = _field(_milliseconds, None)
    source: str | None = _field(checks.text, None)
    listener_url: str | None = _field(_url, None, repr=False)
    listener_headers: Mapping[str, str] = _field(_headers, attrs.Factory(dict), repr=False)
    listener_timeout: int = _field(partial(_milliseconds, lowest=1), 30_000)
    listener: Listener | None = _field(_callable, None, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.listener is not None and self.listener_url:
            raise InvalidValueError("listener and listener-url cannot both be given")

    @classmethod
    def from_mapping(cls, mapping: object, path: str = "the aggregator") -> AggregatorConfig:
        """Builds it from a config file's keys. One with no value takes its default."""
        known = [checks.dashed(name) for name in attrs.fields_dict(cls) if name != "listener"]
        given = checks.fields(mapping, path, known, ("name", "entity-id", "data-type"))
        if "listener-url" in given:  # an empty variable must not send the batches elsewhere
            _url(given["listener-url"], f"{path}.listener-url")
        try:
            return cls(**{key.replace("-", "_"): value for key, value in given.items() if value is not None})
        except InputError as error:
            raise error.within(path, ".") from None


def _aggregators(value: object, key: str) -> tuple[AggregatorConfig, ...]:
    configs = tuple(
        each if isinstance(each, AggregatorConfig) else AggregatorConfig.from_mapping(each, f"{key}[{i}]")
        for i, each in enumerate(checks.sequence(value, key))
    )
    for field in ("name", "entity-id", "source"):
        for shared, count in Counter(getattr(each, field.replace("-", "_")) for each in configs).items():
            if count > 1 and shared is not None:
                raise InvalidValueError(
                    f"{count} aggregators have the {field} {shared!r}: each needs its own"
                )
    return configs


@attrs.frozen
class ForwardingConfig:
    """All of a recorder's aggregators."""

    aggregators: Sequence[AggregatorConfig] = _field(_aggregators, ())
    listener_base_url: str | None = _field(_url, None, repr=False, kw_only=True)
    playback_target: str | None = _field(checks.text, None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        names = [each.name for each in self.aggregators]
        if self.playback_target is not None and self.playback_target not in names:
            hint = suggestion(self.playback_target, names)
            raise InvalidValueError(f"playback-target {self.playback_target!r} names no aggregator{hint}")
        for each in self.aggregators:
            if each.listener_headers and not self.url_of(each):
                raise InvalidValueError(
                    f"the aggregator {each.name!r} has listener-headers, but no listener-url"
                )

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> ForwardingConfig:
        """Builds it from a config file's `CONFIG_KEYS`, and ignores the other keys."""
        return cls(
            **{key.replace("-", "_"): mapping[key] for key in CONFIG_KEYS if mapping.get(key) is not None}
        )

    def url_of(self, aggregator: AggregatorConfig) -> str | None:
        """Returns where the aggregator's batches are posted, if anywhere."""
        if aggregator.listener_url or aggregator.listener is not None or not self.listener_base_url:
            return aggregator.listener_url
        base = urlsplit(self.listener_base_url)
        path = f"{base.path.rstrip('/')}/api/jobconfigs/{aggregator.entity_id}/listener"
        return base._replace(path=path, query=f"{base.query}&messagename=msg1".lstrip("&")).geturl()
