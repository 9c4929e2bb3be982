"""How devices write: JSON, and InfluxDB line protocol. A request is recorded whole or not at all."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from thinghistory.core.rows import Rows
from thinghistory.formats import line_protocol
from thinghistory.server import lines, schemas, updates
from thinghistory.server.access import IdempotencyKey, MayWrite, once, service_of
from thinghistory.server.bodies import parse_json, read_body, takes

router = APIRouter(tags=["writing"])

SMALL = 4096  # bytes that take less time to parse than to hand to a thread

Precision = Annotated[str, Query(json_schema_extra={"enum": list(line_protocol.PRECISIONS)})]


@router.post("/api/updates", status_code=204, openapi_extra=takes(schemas.UPDATES))
async def write_updates(
    request: Request, grant: MayWrite, idempotency_key: IdempotencyKey = None
) -> Response:
    """Records one update, or a list of them. The answer comes once they are on disk."""
    body, key = await read_body(request), once(grant, idempotency_key)
    given = parse_json(body) if len(body) <= SMALL else await asyncio.to_thread(parse_json, body)
    if not isinstance(given, list):
        update, given = updates.checked_update(given, "the update"), [given]
        if not key:
            return await _update(request, *update)
    return await _extend(request, lambda: updates.tables_of(given, time.time_ns()), key)


@router.post("/write", status_code=204, openapi_extra=takes(schemas.LINES, "text/plain"))
@router.post("/api/v2/write", status_code=204, openapi_extra=takes(schemas.LINES, "text/plain"))
async def write_lines(
    request: Request, grant: MayWrite, precision: Precision = "ns", idempotency_key: IdempotencyKey = None
) -> Response:
    """Records InfluxDB line protocol. The series key is the thing. `db`, `org` and `bucket` are ignored."""
    body, key = await read_body(request), once(grant, idempotency_key)
    if not key and (update := lines.update_in(body, precision)):
        return await _update(request, *update)
    return await _extend(request, lambda: lines.tables_of(body, precision, time.time_ns()), key)


@router.get("/ping", status_code=204)
async def ping(grant: MayWrite) -> Response:
    """What InfluxDB's clients ask before they write."""
    return Response(status_code=204, headers={"X-Influxdb-Version": "thinghistory"})


async def _update(request: Request, name: str, values: dict[str, Any], at_ns: int | None) -> Response:
    """Far quicker than a table of one row, but it cannot note a key."""
    service = service_of(request)
    await service.commit(lambda: service.recorder.thing(name).update(values, at_ns=at_ns))
    return Response(status_code=204)


async def _extend(request: Request, parse: Callable[[], list[Rows]], key: str | None) -> Response:
    service, tables = service_of(request), await asyncio.to_thread(parse)
    await service.commit(lambda: service.recorder.extend(*tables, once=key))
    return Response(status_code=204)
