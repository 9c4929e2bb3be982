"""The service's config, checked as far as it can be before anything is opened or changed."""

import ssl
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import attrs

from thinghistory.core import checks
from thinghistory.core.descriptions import FIELDS, Describe
from thinghistory.core.errors import InputError, InvalidValueError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.forwarding import CONFIG_KEYS, ForwardingConfig
from thinghistory.plugins import Plugin, Settings, load
from thinghistory.recording.registering import resolved
from thinghistory.server.config.yaml_file import read_yaml
from thinghistory.server.tokens import RIGHTS, Grant, checked_secret

_PARTS = "consumers", "descriptions", "plugins", "digests", "tokens", "tls"
_VALUES = "host", "port", "node", "history-limit", "store-url"


@attrs.frozen
class ConsumerConfig:
    token: str
    things: tuple[str, ...]
    parameters: HistoryParameters


@attrs.frozen
class Tls:
    certificate: Path
    key: Path


@attrs.frozen(repr=False)
class Config:
    consumers: list[ConsumerConfig]
    descriptions: list[Describe]
    plugins: list[tuple[type[Plugin], Settings]]
    digests: list[dict[str, Any]]
    tokens: dict[str, Grant]
    forwarding: ForwardingConfig
    tls: Tls | None
    host: str
    port: int
    node: str | None
    history_limit: int | None
    store_url: str | None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            return cls.from_mapping(read_yaml(path))
        except InputError as error:
            raise InvalidValueError(f"{path}: {error}") from None

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any] | None = None) -> Self:
        top = Settings(mapping)
        top.only(*_PARTS, *_VALUES, *CONFIG_KEYS)
        top.sections("digests")  # they must be mappings; the store checks the rest
        return cls(
            consumers=_consumers(top),
            descriptions=[*map(_description, top.sections("descriptions"))],
            plugins=_plugins(top),
            digests=top.get("digests") or [],
            tokens=_tokens(top),
            forwarding=ForwardingConfig.from_mapping({key: top[key] for key in CONFIG_KEYS if key in top}),
            tls=None if top.get("tls") is None else _tls(Settings(top["tls"], "tls")),
            host=top.text("host", "127.0.0.1"),
            port=top.checked("port", partial(checks.integer, lowest=0, highest=65535), 8420),
            node=top.text("node", None),
            history_limit=top.integer("history-limit", None),
            store_url=top.text("store-url", None),
        )


def _consumers(top: Settings) -> list[ConsumerConfig]:
    found: dict[str, ConsumerConfig] = {}
    for section in top.sections("consumers"):
        section.only("token", "things", "parameters")
        token = checks.name(section.text("token"), section.where("token"))
        if token in found:
            raise InvalidValueError(f"{section.where('token')}: another consumer has the token {token!r}")
        things = checks.patterns(section.texts("things"), section.where("things"))
        given = _underscored(section.get("parameters"), section.where("parameters"))
        with section.blaming("parameters"):
            parameters = HistoryParameters.from_dict(given)
            resolved(parameters, named=True, has_directory=True)
        found[token] = ConsumerConfig(token, things, parameters)
    return list(found.values())


def _description(section: Settings) -> Describe:
    section.only("things", "properties", *FIELDS)
    things, properties = section.texts("things"), section.texts("properties")
    try:
        return Describe.checked(
            things, properties, {name: section[name] for name in FIELDS if name in section}
        )
    except InputError as error:
        raise error.within(section.path) from None


def _underscored(parameters: object, path: str) -> dict[str, Any]:
    found = {}
    for key, value in Settings(parameters, path).items():
        nested = key == "history-store-parameters" and value is not None
        found[key.replace("-", "_")] = _underscored(value, f"{path}.{key}") if nested else value
    return found


def _plugins(top: Settings) -> list[tuple[type[Plugin], Settings]]:
    """Loads the plug-ins, under names that survive edits of the file: a broker's session needs that."""
    found: dict[str, tuple[type[Plugin], Settings]] = {}
    for section in top.sections("plugins"):
        use = section.text("use")
        if (name := section.text("name", use)) in found:
            raise InvalidValueError(
                f"{section.path}: another plug-in is named {name!r}: give this one a name"
            )
        own = {key: value for key, value in section.items() if key not in ("use", "name")}
        with section.blaming("use"):
            found[name] = load(use), Settings(own, section.path, name)
    return list(found.values())


def _tokens(top: Settings) -> dict[str, Grant]:
    found = {}
    for section in top.sections("tokens"):
        section.only("token", "scope", "account-id")
        secret = checked_secret(section.text("token"), section.where("token"))
        account = section.get("account-id")
        if secret in found:
            raise InvalidValueError(f"{section.where('token')} is given twice")
        if account is None:
            found[secret] = Grant(section.choice("scope", RIGHTS))
        else:
            account = account if type(account) is int else section.text("account-id").lstrip("0") or 0
            found[secret] = Grant(section.choice("scope", ("send", "write"), "send"), str(account))
    return found


def _tls(section: Settings) -> Tls:
    section.only("certificate", "key")
    tls = Tls(Path(section.text("certificate")), Path(section.text("key")))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise InvalidValueError(f"tls: {tls.certificate} and {tls.key} cannot be used: {error}") from None
    return tls
