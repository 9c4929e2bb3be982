"""The routes that write JSON and InfluxDB line protocol. A request is recorded whole or not at all.

These routes take nothing but the request, so that `app.py` can call them with no framework between.
"""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import resembling
from thinghistory.formats.influx.line_protocol import PRECISIONS
from thinghistory.server.intake import parsing
from thinghistory.server.routes import schemas
from thinghistory.server.routes.access import KEY_MEANING, SCHEME, MayWrite, admit, once, service_of
from thinghistory.server.routes.schemas import takes
from thinghistory.server.transport.bodies import read_body

router = APIRouter(tags=["writing"])

_KEY = {"name": "idempotency-key", "in": "header", "schema": schemas.TEXT, "description": KEY_MEANING}
_PRECISION = {"name": "precision", "in": "query", "schema": {"enum": list(PRECISIONS), "default": "ns"}}
_GUARDED: dict[str, Any] = {"security": [{SCHEME: []}]}
_UPDATES = takes(schemas.UPDATES) | _GUARDED | {"parameters": [_KEY]}
_LINES = takes(schemas.LINES, "text/plain") | _GUARDED | {"parameters": [_KEY, _PRECISION]}


@router.post("/api/updates", status_code=204, openapi_extra=_UPDATES)
async def write_updates(request: Request) -> Response:
    """Records one update, or a list of them. The answer comes once they are on disk."""
    key, body = _admitted(request), await read_body(request)
    small = len(body) <= parsing.SMALL
    write = parsing.from_json(body) if small else await asyncio.to_thread(parsing.from_json, body)
    return await _record(request, write, key)


@router.post("/write", status_code=204, openapi_extra=_LINES)
@router.post("/api/v2/write", status_code=204, openapi_extra=_LINES)
async def write_lines(request: Request) -> Response:
    """Records InfluxDB line protocol. The series key is the thing. `db`, `org` and `bucket` are ignored."""
    key, body = _admitted(request), await read_body(request)
    precision = _precision(request)
    if few := parsing.from_few_lines(body, precision):
        return await _record(request, few, key)
    return await _record(request, await asyncio.to_thread(parsing.from_lines, body, precision), key)


BY_PATH = {"/api/updates": write_updates, "/write": write_lines, "/api/v2/write": write_lines}


@router.get("/ping", status_code=204)
async def ping(grant: MayWrite) -> Response:
    """What InfluxDB's clients ask before they write."""
    return Response(status_code=204, headers={"X-Influxdb-Version": "thinghistory"})


def _admitted(request: Request) -> str | None:
    """Checks the token, and returns the recorder's key for the request, if it has an `Idempotency-Key`."""
    return once(admit(request, "write"), request.headers.get("idempotency-key"))


def _precision(request: Request) -> str:
    """Returns the precision. Of unknown parameters, which clients do send, only a near miss is refused."""
    query = request.query_params
    if "precision" in query:
        return query["precision"]
    if near := resembling("precision", query, 0.75):
        raise InvalidValueError(f"there is no parameter {near[0]!r}: did you mean 'precision'?")
    return "ns"


async def _record(request: Request, write: parsing.Write, key: str | None) -> Response:
    service = service_of(request)
    if not isinstance(write, parsing.PointList):
        await service.committer.commit(lambda: service.recorder.extend(*write, once=key))
    elif key:
        await service.committer.commit(lambda: service.recorder.extend(*write.tables(), once=key))
    else:
        await service.committer.commit(write)
    return Response(status_code=204)
