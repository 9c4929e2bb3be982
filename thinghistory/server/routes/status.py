"""The routes of health, status and metrics, and the page's own files."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse

from thinghistory.server.routes import schemas
from thinghistory.server.routes.access import MayRead, service_of
from thinghistory.server.routes.metrics import exposition
from thinghistory.server.routes.schemas import gives
from thinghistory.server.transport.answers import json_response
from thinghistory.server.transport.problems import Refusal

router = APIRouter(tags=["status"])

_FILES = {path.name: path for path in (Path(__file__).parents[1] / "static").iterdir()}
_FILES["plotly.min.js"] = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_HEALTH = schemas.record({"status": {"enum": ["pass", "fail"]}})


@router.get("/health", responses=gives(_HEALTH) | gives(_HEALTH, 503))
async def health(request: Request) -> Response:
    """Needs no token. It fails from a write that the disk refuses until one that it takes."""
    failing = service_of(request).refusal is not None
    return json_response({"status": "fail"}, 503) if failing else json_response({"status": "pass"})


@router.get("/api/status", responses=gives(schemas.STATUS))
def status(request: Request, grant: MayRead) -> Response:
    """The recorder, its consumers, plug-ins, aggregators and digests."""
    return json_response(service_of(request).status())


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request, grant: MayRead) -> Response:
    """The status in Prometheus' text format."""
    service = service_of(request)
    text = exposition(service.status(), dict(service.answers))
    return Response(text, media_type="text/plain; version=0.0.4")


@router.get("/openapi.json", include_in_schema=False)
def description(request: Request, grant: MayRead) -> Response:
    return json_response(request.app.openapi())


@router.get("/", include_in_schema=False)
async def page(request: Request) -> Response:
    return await page_file(request, "index.html")


@router.get("/static/{name}", include_in_schema=False)
async def page_file(request: Request, name: str) -> Response:
    if name not in _FILES:
        raise Refusal(404, "the page has no such file")
    path = _FILES[name]
    response = FileResponse(path, headers=_HEADERS, media_type=_TYPES[path.suffix], stat_result=path.stat())
    if request.headers.get("if-none-match") == response.headers["etag"]:
        return Response(status_code=304)
    return response
