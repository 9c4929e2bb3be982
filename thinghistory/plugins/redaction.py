"""Finds the secrets in settings, and redacts them from other code's messages."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

SECRET_KEY = re.compile(r"pass(word|wd|phrase)|secret|token$|api.?key|credential|headers", re.IGNORECASE)

_IN_URL = re.compile(r"://[^/:@]*:(.+)@|[?&](?:password|token|secret|(?:api.?)?key)=([^&]+)", re.IGNORECASE)


class Redactor:
    def __init__(self, settings: object) -> None:
        found = sorted(filter(None, set(_secrets(settings, False))), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_alone, found))) if found else None

    def hide(self, text: str) -> str:
        return self._pattern.sub("***", text) if self._pattern else text


def _alone(secret: str) -> str:
    """Returns the pattern for a secret. A very short one matches only as a whole word."""
    return rf"(?<!\w){re.escape(secret)}(?!\w)" if len(secret) < 6 else re.escape(secret)


def _secrets(value: object, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _secrets(each, secret or bool(SECRET_KEY.search(str(key))))
    elif isinstance(value, list):
        for each in value:
            yield from _secrets(each, secret)
    elif secret and value is not None:
        yield str(value)
    elif isinstance(value, str):
        for password in map("".join, _IN_URL.findall(value)):
            yield from (password, unquote(password))
