"""Turns each error into a status and a JSON body, `{"error": cause}`. A fault of the request is a 4xx."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from thinghistory.core.errors import (
    InputError,
    ThingHistoryError,
    UnknownTokenError,
)

KINDS = HTTPException, RequestValidationError, ClientDisconnect, ThingHistoryError, OSError

_SCHEMA = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": meaning, "content": {"application/json": {"schema": _SCHEMA}}}
    for status, meaning in {
        "4XX": "The request is at fault, and nothing of it is recorded.",
        "503": "The disk is full, a database is down or the service is stopping. Try again.",
    }.items()
}


class Refusal(HTTPException):
    """An answer with a status of the route's choosing."""


async def answer(request: Request, error: Exception) -> Response:
    status, cause, headers = _judge(error)
    cause = cause.encode(errors="backslashreplace").decode()
    body = {"error": cause}
    if request.scope["path"].startswith("/api/v2/"):  # where InfluxDB's clients look for the cause
        body |= {"code": "invalid" if status < 500 else "unavailable", "message": cause}
    return JSONResponse(body, status, headers)


def _judge(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    match error:
        case HTTPException():
            return error.status_code, error.detail, error.headers
        case RequestValidationError():
            first = error.errors()[0]
            return 400, f"{first['loc'][1]}: {first['msg']}", None
        case ClientDisconnect():
            return 400, "the request ended before its body did", None
        case UnknownTokenError():
            return 404, str(error), None
        case InputError():
            return 400, str(error), None
    return 503, str(error), {"Retry-After": "5"}
