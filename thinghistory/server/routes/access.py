"""The dependencies that routes declare: the scope that each needs, and the service that it works on.

A request is judged before its body is read.
"""

import base64
import hashlib
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Header, Request
from fastapi.security import HTTPBearer

from thinghistory.server.service import Service
from thinghistory.server.tokens import RIGHTS, Grant
from thinghistory.server.transport.problems import Refusal

SCHEME = "token"  # its name in the OpenAPI description
KEY_MEANING = "A request that repeats this key within 24 hours changes nothing."


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def require(grant: Grant, right: str) -> None:
    if not grant.allows(right):
        enough = " or ".join(scope for scope, rights in RIGHTS.items() if right in rights)
        raise Refusal(403, f"this needs a token with the scope {enough}, and this one has {grant.scope}")


def admit(request: Request, right: str | None) -> Grant:
    """Returns what the request's token allows, which must include `right`."""
    secret = _secret(request.headers.get("authorization", ""))
    grant = service_of(request).keyring.find(secret)
    if grant is None:
        cause = "the token is not known" if secret else "send the header Authorization: Bearer TOKEN"
        raise Refusal(401, cause, {"WWW-Authenticate": "Bearer"})
    if right:
        require(grant, right)
    return grant


class _Needs(HTTPBearer):
    def __init__(self, right: str | None) -> None:
        super().__init__(scheme_name=SCHEME)
        self._right = right

    async def __call__(self, request: Request) -> Grant:  # type: ignore[override]
        return admit(request, self._right)


def _secret(header: str) -> str:
    """Returns the token in an `Authorization` header.

    InfluxDB 2 clients send `Token`. Those for InfluxDB 1 send a password.
    """
    scheme, _, secret = header.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(secret).decode().partition(":")[2]
    return secret.strip() if scheme.lower() in ("bearer", "token") else ""


def once(grant: Grant, key: str | None, purpose: str = "write") -> str | None:
    """Returns the recorder's key for a request's `Idempotency-Key`."""
    if not key:
        return None
    return hashlib.blake2b(repr((purpose, grant.owner, key)).encode(), digest_size=16).hexdigest()


AnyToken = Annotated[Grant, Depends(_Needs(None))]
MayRead = Annotated[Grant, Depends(_Needs("read"))]
MayConsume = Annotated[Grant, Depends(_Needs("consume"))]
MayWrite = Annotated[Grant, Depends(_Needs("write"))]
MaySend = Annotated[Grant, Depends(_Needs("send"))]
MayAdminister = Annotated[Grant, Depends(_Needs("admin"))]

IdempotencyKey = Annotated[str | None, Header(description=KEY_MEANING)]
