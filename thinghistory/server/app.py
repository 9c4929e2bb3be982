"""Puts the routes together into the ASGI application of a service."""

import asyncio
from collections import Counter
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thinghistory.server.routes import consumers, descriptions, forwarding, reading, rpc, status, writing
from thinghistory.server.routes.store_limit import StoreLimit
from thinghistory.server.service import Service
from thinghistory.server.transport import problems
from thinghistory.server.transport.queries import PlainQueries


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="thinghistory",
        version=version("thinghistory"),
        openapi_url=None,  # it is served behind the token
        default_response_class=Response,
        redirect_slashes=False,
        responses=problems.RESPONSES,
        exception_handlers=dict.fromkeys(problems.KINDS, problems.answer),
    )
    app.state.service, app.state.stopping = service, asyncio.Event()
    app.state.store_limit = StoreLimit()
    app.add_middleware(_DirectWrites)
    app.add_middleware(PlainQueries)
    app.add_middleware(_Counting, answers=service.answers)
    for routes in writing, consumers, descriptions, forwarding, reading, rpc, status:
        app.include_router(routes.router)
    return app


class _DirectWrites:
    """Calls the write routes itself: FastAPI's routing and parameters cost several times a small write."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or not (route := writing.BY_PATH.get(scope["path"])):
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await route(request)
        except problems.KINDS as error:
            response = await problems.answer(request, error)
        return await response(scope, receive, send)


class _Counting:
    def __init__(self, app: ASGIApp, answers: Counter[int]) -> None:
        self._app, self._answers = app, answers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._answers[message["status"]] += 1
            await send(message)

        try:
            await self._app(scope, receive, counted)
        except Exception:  # which is answered further out
            self._answers[500] += 1
            raise
