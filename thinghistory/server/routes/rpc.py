"""JSON-RPC 2.0 for the store: calls, notifications and batches. A token must allow all of a batch."""

import threading
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from thinghistory.core.errors import InputError, InvalidValueError, StorageError
from thinghistory.core.messages import brief, suggestion
from thinghistory.server.routes import schemas
from thinghistory.server.routes.access import AnyToken, IdempotencyKey, once, require, service_of
from thinghistory.server.routes.rpc_methods import METHODS, logged
from thinghistory.server.routes.schemas import gives, takes
from thinghistory.server.service import Service
from thinghistory.server.tokens import Grant
from thinghistory.server.transport.answers import json_response
from thinghistory.server.transport.bodies import parse_json, read_body

router = APIRouter(tags=["histories and digests"])

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
NO_SUCH_METHOD = -32601
INVALID_PARAMS = -32602
STORE_ERROR = -32000

MOST_CALLS = 1000

_ID = {"type": ["string", "number", "null"]}
_VERSION = {"jsonrpc": {"enum": ["2.0"]}}
_CALL = schemas.record(_VERSION | {"method": {"enum": list(METHODS)}}, params=schemas.OBJECT, id=_ID)
_REPLY = schemas.one_or_more(schemas.record(_VERSION | {"id": _ID}, result={}, error=schemas.OBJECT))
_logging = threading.Lock()


@router.post(
    "/rpc/history",
    openapi_extra=takes(schemas.one_or_more(_CALL)),
    responses=gives(_REPLY) | gives(_REPLY, 400) | {204: {"description": "There were only notifications."}},
)
async def call_methods(request: Request, grant: AnyToken, idempotency_key: IdempotencyKey = None) -> Response:
    """An error of a well-formed call comes with status 200, as JSON-RPC clients expect."""
    if not grant.allows("write"):  # then it has a method only if it may read
        require(grant, "read")
    try:
        body = await read_body(request)
        async with request.app.state.store_limit.take():
            return await run_in_threadpool(_serve, service_of(request), grant, body, idempotency_key)
    except InvalidValueError as error:
        return json_response(_failure(None, PARSE_ERROR, str(error)), 400)


def _serve(service: Service, grant: Grant, body: bytes, key: str | None) -> Response:
    given = parse_json(body)
    calls = given if isinstance(given, list) else [given]
    if not 0 < len(calls) <= MOST_CALLS:
        return json_response(_failure(None, INVALID_REQUEST, f"a batch has 1 to {MOST_CALLS:,} calls"), 400)
    methods = [METHODS[call["method"]] for call in calls if _is_call(call) and call["method"] in METHODS]
    for method in methods:
        require(grant, method.right)
    replies = [_reply(service, call, once(grant, key, f"call {n}")) for n, call in enumerate(calls)]
    if any(method.right != "read" for method in methods):
        service.housekeeper.wake()
    wanted = [reply for call, reply in zip(calls, replies, strict=True) if not _is_call(call) or "id" in call]
    if not wanted:
        return Response(status_code=204)
    if isinstance(given, list):
        return json_response(wanted)
    return json_response(wanted[0], 200 if _is_call(given) else 400)


def _is_call(call: Any) -> bool:
    return (
        isinstance(call, dict)
        and call.get("jsonrpc") == "2.0"
        and isinstance(call.get("method"), str)
        and type(call.get("id")) in (str, int, float, type(None))
    )


def _reply(service: Service, call: Any, key: str | None) -> dict[str, Any]:
    if not _is_call(call):
        shape = 'an object with "jsonrpc": "2.0", "method", "params" and "id"'
        return _failure(None, INVALID_REQUEST, f"a call is {shape}")
    name, params, its_id = call["method"], call.get("params") or {}, call.get("id")
    if name not in METHODS:
        cause = f"there is no method {brief(name)}{suggestion(name, METHODS)}"
        return _failure(its_id, NO_SUCH_METHOD, cause)
    if not isinstance(params, dict):
        return _failure(its_id, INVALID_PARAMS, "params must be an object")
    try:
        if key and name == "log":
            result = _log_once(service, params, key)
        else:
            result = METHODS[name].call(service.recorder.store, params)
    except InputError as error:
        return _failure(its_id, INVALID_PARAMS, str(error))
    except StorageError as error:
        return _failure(its_id, STORE_ERROR, str(error))
    return {"jsonrpc": "2.0", "id": its_id, "result": result}


def _log_once(service: Service, params: dict[str, Any], key: str) -> dict[str, Any]:
    """Logs an event unless the key has been used.

    The key is noted after the event, so a kill between the two can repeat an event but never lose one.
    """
    recorder = service.recorder
    with _logging:
        if not recorder.remembers(key):
            METHODS["log"].call(recorder.store, params)
            recorder.extend(once=key)
    recorder.sync()
    return logged(params)


def _failure(its_id: Any, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": its_id, "error": {"code": code, "message": message}}
