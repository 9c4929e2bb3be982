"""Messages for aggregators, what they have set aside, and playback."""

from typing import Annotated, Any, Literal

import attrs
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from thinghistory.core.errors import StorageError
from thinghistory.forwarding import Aggregator, Playback, UnknownAggregatorError, messages
from thinghistory.server.routes import schemas
from thinghistory.server.routes.access import (
    IdempotencyKey,
    MayAdminister,
    MayRead,
    MaySend,
    once,
    service_of,
)
from thinghistory.server.routes.schemas import gives, takes
from thinghistory.server.service import Service
from thinghistory.server.transport.answers import json_response
from thinghistory.server.transport.bodies import read_body
from thinghistory.server.transport.problems import Refusal
from thinghistory.server.transport.queries import Count, only

router = APIRouter(tags=["forwarding"])

PLAYBACK = "/std/bpm/historical_data_playback"

_SET_ASIDE = "/api/aggregators/{name:path}/set-aside"
_PLAYBACK_KEYS = [*attrs.fields_dict(Playback), "count_only"]

_COUNTED = schemas.record({"count": schemas.COUNT})
_STARTED = schemas.record({"url": schemas.TEXT})
_JOB = schemas.record(
    {"state": {"enum": ["running", "success", "failure"]}, "result": _COUNTED}, error=schemas.TEXT
)
_AGGREGATOR = schemas.record(
    {"name": schemas.TEXT, "active": schemas.FLAG, "lag": {"type": "number"}, "error": schemas.TEXT_OR_NULL}
    | dict.fromkeys(("entity_id", "queued", "sent", "batches", "failures", "set_aside"), schemas.COUNT)
)
_MESSAGE = schemas.record(
    {"sequence": schemas.COUNT, "time": schemas.TIME, "reason": schemas.TEXT, "message": schemas.TEXT}
)

Through = Annotated[int | None, Query(ge=0, lt=2**63, description="The last sequence; by default, all.")]
Date = Annotated[str | None, Query(description="ISO 8601; UTC unless it has an offset.")]


@router.post("/api/aggregators", status_code=202, openapi_extra=takes(schemas.TEXT, "text/plain"))
async def submit(
    request: Request,
    grant: MaySend,
    id: Annotated[int, Query(description="The aggregator's entity-id.")],
    type: Literal["jobconfig", "jobconfigs"] = "jobconfig",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Queues one message, whatever its content type. It is answered once the message is synced."""
    aggregator = _find(request, id)
    if not grant.reaches(aggregator.config.account_id):
        raise Refusal(403, f"the aggregator {id} does not belong to this token's account")
    _check_active(aggregator)
    if len(body := await read_body(request)) > messages.LARGEST:
        raise Refusal(413, "a message is 1 MiB at most")
    key = once(grant, idempotency_key, "aggregator")
    await run_in_threadpool(_accept, service_of(request), aggregator, body, key)
    return Response(status_code=202)


def _accept(service: Service, aggregator: Aggregator, message: bytes, key: str | None) -> None:
    try:
        aggregator.submit(message, once=key)
        aggregator.sync()
    except StorageError as error:
        service.message_refusal = str(error)
        raise
    service.message_refusal = None


@router.get("/api/aggregators", responses=gives(schemas.record({"aggregators": schemas.array(_AGGREGATOR)})))
def aggregators(request: Request, grant: MayRead) -> Response:
    """Each aggregator's queue, counts and error."""
    return json_response({"aggregators": service_of(request).forwarding.status()})


@router.get(_SET_ASIDE, responses=gives(schemas.record({"messages": schemas.array(_MESSAGE)})))
def set_aside(
    request: Request,
    grant: MayRead,
    name: str,
    after: Count = 0,
    max_count: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Response:
    """The messages that the listener refused, oldest first."""
    only(request, ["after", "max_count"])
    found = _find(request, name).set_aside(max_count, after=after)
    return json_response({"messages": [attrs.asdict(each) for each in found]})


@router.post(f"{_SET_ASIDE}/resend", responses=gives(_COUNTED))
def resend_set_aside(request: Request, grant: MayAdminister, name: str, through: Through = None) -> Response:
    """Moves them to the end of the queue."""
    only(request, ["through"])
    _check_active(aggregator := _find(request, name))
    return json_response({"count": aggregator.resend_set_aside(through)})


@router.delete(_SET_ASIDE, responses=gives(_COUNTED))
def discard_set_aside(request: Request, grant: MayAdminister, name: str, through: Through = None) -> Response:
    """Deletes them."""
    only(request, ["through"])  # a misspelt limit would delete everything
    return json_response({"count": _find(request, name).discard_set_aside(through)})


@router.post(PLAYBACK, status_code=202, responses=gives(_COUNTED) | gives(_STARTED, 202))
def start_playback(
    request: Request,
    grant: MayAdminister,
    target: Annotated[str | None, Query(description="An aggregator's name.")] = None,
    containers: Annotated[str | None, Query(description="Values of labela, with commas.")] = None,
    start_date: Date = None,
    end_date: Date = None,
    count_only: bool = False,
    skip_duplicates_check: Annotated[bool, Query(description="Trace to the log; send nothing.")] = False,
    resend: Annotated[bool, Query(description="Also send what the target has had.")] = False,
) -> Response:
    """Plays the store's complete events to an aggregator, each once."""
    only(request, _PLAYBACK_KEYS)  # a misspelt limit would send everything
    forwarder = service_of(request).forwarding
    playback = Playback(
        target,
        containers=containers and ",".join(request.query_params.getlist("containers")),
        start_date=start_date,
        end_date=end_date,
        skip_duplicates_check=skip_duplicates_check,
        resend=resend,
    )
    name = forwarder.config.playback_target if target is None else target
    aggregator = None if name is None else _find(request, name)
    if count_only:
        return json_response({"count": forwarder.count(playback)})
    if aggregator and not skip_duplicates_check:
        _check_active(aggregator)
    job = forwarder.start_playback(playback)
    return json_response({"url": str(request.url_for("playback_state", id=job.id))}, 202)


@router.get(PLAYBACK + "/{id}", responses=gives(_JOB))
def playback_state(request: Request, grant: MayRead, id: str) -> Response:
    """`count` is the events that are in the aggregator's queue by now, or have been traced."""
    if (job := service_of(request).forwarding.playback_job(id)) is None:
        raise Refusal(404, "there is no such playback: after a restart, a new one goes on where it ended")
    state: dict[str, Any] = {"state": job.state, "result": {"count": job.count}}
    return json_response(state | {"error": job.error} if job.error else state)


def _find(request: Request, name_or_id: str | int) -> Aggregator:
    try:
        return service_of(request).forwarding.aggregator(name_or_id)
    except UnknownAggregatorError as error:
        raise Refusal(404, str(error)) from None


def _check_active(aggregator: Aggregator) -> None:
    if not aggregator.config.active:
        raise Refusal(409, f"the aggregator {aggregator.name!r} is not active")
