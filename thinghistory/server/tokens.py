"""The secrets that open the HTTP API, and what each of them allows."""

import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

import attrs

from thinghistory.core.errors import InvalidValueError
from thinghistory.disk.files import system

VARIABLE = "THINGHISTORY_TOKEN"
FILE = "token"

RIGHTS = {
    "read": frozenset({"read"}),
    "consume": frozenset({"read", "consume"}),
    "write": frozenset({"write", "send"}),
    "send": frozenset({"send"}),
    "admin": frozenset({"read", "consume", "write", "send", "admin"}),
}


@attrs.frozen
class Grant:
    """What a token allows. With an `account_id`, it sends only to that account's aggregators."""

    scope: str
    account_id: str | None = None
    owner: str = ""  # keeps one token's idempotency keys apart from another's

    def allows(self, right: str) -> bool:
        return right in RIGHTS[self.scope]

    def reaches(self, account_id: str | int | None) -> bool:
        """Returns whether it may send to an aggregator of that account."""
        return self.account_id is None or (account_id is not None and self.account_id == str(account_id))


class Keyring:
    """Secrets are looked up by their hash, so the time that it takes tells nothing of them."""

    def __init__(self, main: str, others: Mapping[str, Grant]) -> None:
        if main in others:
            raise InvalidValueError("tokens: one of them is the main token, which allows everything")
        self._grants = {_hash(main): Grant("admin")}
        for secret, grant in others.items():
            self._grants[_hash(secret)] = attrs.evolve(grant, owner=_hash(secret))

    def find(self, secret: str) -> Grant | None:
        return self._grants.get(_hash(secret))


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def checked_secret(secret: str, where: str) -> str:
    if not re.fullmatch(r"[!-~]+", secret := secret.strip()):
        raise InvalidValueError(f"{where} must be ASCII letters, digits or punctuation, with no spaces")
    return secret


def main_token(directory: Path | None) -> str:
    """Returns the environment's token, else the directory's, which is made if need be.

    It is also made anew if its file is empty or zeroed, as a power cut during the first start may leave it.
    """
    if given := os.environ.get(VARIABLE):
        return checked_secret(given, VARIABLE)
    made = secrets.token_urlsafe(32)
    if directory is None:
        return made
    path = directory / FILE
    if path.exists() and (kept := path.read_text("utf-8-sig", "replace").strip("\0").strip()):
        return checked_secret(kept, f"the token in {path}")
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", buffering=0) as file:
        system.write(file, 0, f"{made}\n".encode())
        system.sync(file)
    system.sync_directory(directory)  # or a power cut could lock out the devices that were given it
    return made
