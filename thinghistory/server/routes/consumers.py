"""The routes of consumers. A poll moves no position, so it is safe to repeat. It waits with no thread."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from thinghistory.core import checks
from thinghistory.core.checks import fields
from thinghistory.core.entries.batch import HistoryBatch
from thinghistory.core.errors import InvalidValueError, TokenConflictError, UnknownTokenError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import duration_ns
from thinghistory.core.time.instants import SECOND
from thinghistory.recording.consumer import Consumer
from thinghistory.recording.registering import resolved
from thinghistory.server.routes import schemas
from thinghistory.server.routes.access import MayConsume, MayRead, require, service_of
from thinghistory.server.routes.schemas import gives, takes
from thinghistory.server.service import Service
from thinghistory.server.transport.answers import json_array, json_response
from thinghistory.server.transport.bodies import read_json
from thinghistory.server.transport.problems import Refusal
from thinghistory.server.transport.queries import Count, only

router = APIRouter(tags=["consumers"])

MOST_ENTRIES = 100_000
FEW_ENTRIES = 100  # quicker to encode than to hand to a thread


@router.get("/api/consumers", responses=gives(schemas.record({"consumers": schemas.array(schemas.CONSUMER)})))
def list_consumers(request: Request, grant: MayRead) -> Response:
    return json_response({"consumers": service_of(request).recorder.status()["consumers"]})


@router.get("/api/consumers/{token:path}/history", responses=gives(schemas.POLLED))
async def poll(
    request: Request,
    grant: MayRead,
    token: str,
    after: Count = 0,
    max_count: Count = 1000,
    min_count: Count = 1,
    timeout: Annotated[str, Query(description="Seconds, or a duration such as 1m.")] = "0",
) -> Response:
    """The uncleared entries after the sequence `after`. It waits up to `timeout` for `min_count` of them."""
    only(request, ["after", "max_count", "min_count", "timeout"])
    seconds, most = duration_ns(timeout, "timeout") / SECOND, min(max_count or MOST_ENTRIES, MOST_ENTRIES)
    consumer = await run_in_threadpool(service_of(request).recorder.consumer, token)
    batch = await _wait(request, consumer, most, min_count, seconds, after) if seconds and min_count else None
    if batch is None:
        batch = await run_in_threadpool(consumer.get_thing_history, most, after=after)
    return _answer(batch) if len(batch) <= FEW_ENTRIES else await run_in_threadpool(_answer, batch)


async def _wait(
    request: Request, consumer: Consumer, most: int, least: int, seconds: float, after: int
) -> HistoryBatch | None:
    """Polls, and returns None if the client leaves or the service stops first."""
    poll = consumer.get_thing_history_async(most, min_count=least, timeout=seconds, after=after)
    polling = asyncio.create_task(poll)
    tasks = [polling, *map(asyncio.create_task, [_departure(request), request.app.state.stopping.wait()])]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    return polling.result() if polling in done else None


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _answer(batch: HistoryBatch) -> Response:
    entries = json_array(batch.json_entries())
    return json_response({"entries": entries, "pending": batch.pending, "lost": batch.lost})


@router.post("/api/consumers/{token:path}/clear", status_code=204, openapi_extra=takes(schemas.CLEARING))
async def clear(request: Request, grant: MayConsume, token: str) -> Response:
    """Frees the entries up to the sequence `through`, as far as they have been handed out."""
    service = service_of(request)
    body = fields(await read_json(request), "the body", known=["through"], required=["through"])
    through = checks.count(body["through"], "through")
    _refuse_forwarded(service, token)

    def free() -> None:
        consumer = service.recorder.consumer(token)
        if consumer.parameters.maintain_history_store:
            raise Refusal(409, f"the entries of {token!r} go to its history store, which clears them")
        consumer.clear_history(through)

    await service.committer.commit(free)
    return Response(status_code=204)


@router.get("/api/consumers/{token:path}", responses=gives(schemas.CONSUMER))
def consumer_status(request: Request, grant: MayRead, token: str) -> Response:
    return json_response(service_of(request).recorder.consumer(token).status())


@router.put(
    "/api/consumers/{token:path}",
    responses=gives(schemas.CONSUMER),
    openapi_extra=takes(schemas.REGISTRATION),
)
async def register(request: Request, grant: MayConsume, token: str, replace: bool = False) -> Response:
    """Registers or resumes a consumer. Other things or parameters than before need `replace=true`."""
    if token.endswith("/history"):
        raise InvalidValueError("a token cannot end with /history, the address of a consumer's entries")
    service = service_of(request)
    body = fields(await read_json(request), "the body", known=["things", "parameters"], required=["things"])
    things = checks.patterns(body["things"] if type(body["things"]) is list else [body["things"]], "things")
    parameters = HistoryParameters.from_dict({} if body.get("parameters") is None else body["parameters"])
    if (store_options := parameters.history_store_parameters) and (
        store_options.url or store_options.replicas
    ):
        raise Refusal(403, "a store's url and replicas can be set only in the config file")
    if parameters.maintain_history_store:
        require(grant, "admin")

    def start() -> dict[str, Any]:
        if known := _known(service, token):
            _check_change(service, known, things, parameters, replace)
            if known.parameters.maintain_history_store:
                require(grant, "admin")
        consumer = service.recorder.register(things, parameters, token=token, replace=replace)
        service.recorder.sync()
        return consumer.status()

    return json_response(await run_in_threadpool(start))


def _known(service: Service, token: str) -> Consumer | None:
    try:
        return service.recorder.consumer(token)
    except UnknownTokenError:
        return None


def _check_change(
    service: Service, known: Consumer, things: tuple[str, ...], parameters: HistoryParameters, replace: bool
) -> None:
    parameters = resolved(parameters, named=True, has_directory=bool(service.recorder.directory))
    if (tuple(known.status()["things"]), known.parameters) == (things, parameters):
        return
    _refuse_forwarded(service, known.token)
    if not replace:
        try:  # the recorder refuses, and says what differs
            service.recorder.register(things, parameters, token=known.token)
        except TokenConflictError as error:
            raise Refusal(409, f"{error.conflict}: add ?replace=true to change it") from None


@router.delete("/api/consumers/{token:path}", status_code=204)
def unregister(request: Request, grant: MayConsume, token: str, delete_store: bool = False) -> Response:
    """Deletes a consumer with its uncleared entries. Its mirror is sealed, or with `delete_store` deleted."""
    only(request, ["delete_store"])
    service = service_of(request)
    _refuse_forwarded(service, token)
    consumer = service.recorder.consumer(token)
    if consumer.parameters.maintain_history_store:
        require(grant, "admin")
    consumer.unregister(delete_store)
    service.recorder.sync()
    return Response(status_code=204)


def _refuse_forwarded(service: Service, token: str) -> None:
    if aggregator := service.forwarding.sources.get(token):
        raise Refusal(409, f"the entries of {token!r} go to the aggregator {aggregator!r}")
