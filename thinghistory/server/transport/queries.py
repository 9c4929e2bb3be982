"""Normalises query strings: an empty parameter is dropped, and one with no `=` is true."""

from collections.abc import Collection
from typing import Annotated

from fastapi import Query, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from thinghistory.core import checks

Count = Annotated[int, Query(ge=0, lt=2**63)]

# Clients may add = to a bare name, and without these a playback would be sent for real.
_REHEARSALS = (b"count_only", b"skip_duplicates_check")
_LISTS = (b"containers",)  # an empty one must not play everything


class PlainQueries:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if query := scope.get("query_string"):
            scope["query_string"] = _plain(query, deleting=scope.get("method") == "DELETE")
        await self._app(scope, receive, send)


def _plain(query: bytes, *, deleting: bool) -> bytes:
    """Drops empty parameters, and makes bare ones true.

    When `deleting`, an empty parameter stays and is refused: without its limit, all would go.
    """
    kept = []
    for pair in filter(None, query.split(b"&")):
        name, equals, value = pair.partition(b"=")
        if not equals or (not value and name in _REHEARSALS):
            kept.append(name + b"=true")
        elif value or deleting or name in _LISTS:
            kept.append(pair)
    return b"&".join(kept)


def only(request: Request, known: Collection[str]) -> None:
    """Refuses unknown parameters, for routes where a misspelt one would silently give another result."""
    checks.fields(request.query_params, "the query", known, noun="parameter")
