"""The routes that read: current values, the available history and digests' rows. Each runs on a thread."""

import bisect
import time
from collections.abc import Generator, Iterable
from datetime import UTC, tzinfo
from itertools import islice
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from thinghistory.core.entries.batch import HistoryBatch, jsonable
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.instants import LIMIT, SECOND, to_text
from thinghistory.core.time.parsing import parse_time
from thinghistory.core.time.zones import zone
from thinghistory.formats.output.writing import csv_pieces
from thinghistory.server.routes import schemas
from thinghistory.server.routes.access import MayRead, service_of
from thinghistory.server.routes.paging import Cursor, page, wide_page
from thinghistory.server.routes.schemas import gives
from thinghistory.server.transport.answers import json_array, json_response
from thinghistory.server.transport.problems import Refusal
from thinghistory.server.transport.queries import only
from thinghistory.store.digests.showing import view_rows

router = APIRouter(tags=["reading"])

Things = Annotated[list[str] | None, Query(description="A name or a glob; repeat it for several.")]
Limit = Annotated[int, Query(ge=1, le=100_000)]
Time = Annotated[str | None, Query(description="RFC 3339, epoch seconds, or a time ago such as -1h.")]

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_PARAMETERS = {
    name: schema for name, schema in schemas.PARAMETERS.items() if name != "history_store_parameters"
}


@router.get("/api/things", responses=gives(schemas.THINGS))
def list_things(
    request: Request,
    grant: MayRead,
    things: Things = None,
    search: Annotated[str, Query(description="Text that the name has, in any case.")] = "",
    after: str = "",
    limit: Limit = 10_000,
    at: Time = None,
) -> Response:
    """Things by name, each with its values, now or `at` a time, and their descriptions."""
    only(request, ["things", "search", "after", "limit", "at"])
    recorder, then = service_of(request).recorder, _instant(at, "at", UTC)
    current, wanted = recorder.current(things or "*", then), search.casefold()
    names = current.things.tolist()
    found = [row for row, name in enumerate(names) if wanted in name.casefold()]
    rest = found[bisect.bisect_right(found, after, key=names.__getitem__) :]
    shown = [
        {"thing": entry.thing, "time": to_text(entry.time_ns), "values": jsonable(entry.values)}
        for entry in current[np.array(rest[:limit], np.intp)]
    ]
    for each in shown if recorder.descriptions() else ():
        if described := recorder.thing(each["thing"]).descriptions:
            each["descriptions"] = described
    following = _link(request, after=shown[-1]["thing"], **_pinned(at=then)) if len(rest) > limit else None
    return json_response({"things": shown, "total": len(found), "next": following})


@router.get(
    "/api/history",
    responses={200: {"content": gives(schemas.HISTORY)[200]["content"] | {"text/csv": {}}}},
    openapi_extra={"parameters": [{"name": n, "in": "query", "schema": s} for n, s in _PARAMETERS.items()]},
)
def read_history(
    request: Request,
    grant: MayRead,
    things: Things = None,
    start: Time = None,
    end: Time = None,
    limit: Limit = 10_000,
    cursor: str | None = None,
    format: Literal["json", "csv"] | None = None,
    wide: Annotated[bool, Query(description="Rows by time, with a column for each thing and key.")] = False,
) -> Response:
    """Entries computed from the available history, in time order. JSON comes in pages: follow `next`."""
    only(request, ["things", "start", "end", "limit", "cursor", "format", "wide", *_PARAMETERS])
    recorder, parameters, place = service_of(request).recorder, _parameters(request), Cursor.parse(cursor)
    its_zone = zone(parameters.timezone)
    low, high = _instant(start, "start", its_zone), _instant(end, "end", its_zone)
    if format == "csv" or (format is None and "text/csv" in request.headers.get("accept", "")):
        return _csv(recorder.scan(things or "*", parameters, start=low, end=high), wide)
    pinned = _pinned(start=low, end=high)
    # A window may begin before any time that a read takes, and changes need the values before the page.
    if place.time_ns >= SECOND - LIMIT and not parameters.changes_only:
        low = np.datetime64(place.time_ns, "ns")
    batches = recorder.scan(things or "*", parameters, start=low, end=high)
    texts, following = (wide_page if wide else page)(batches, place, limit)
    link = _link(request, cursor=following, **pinned) if following else None
    return json_response({"rows" if wide else "entries": json_array(texts), "next": link})


@router.get("/api/digests/{name}", responses=gives(schemas.DIGEST_ROWS))
def digest_rows(
    request: Request, grant: MayRead, name: str, child: str | None = None, limit: Limit = 1000
) -> Response:
    """The first rows of a digest's view, or of a child table's."""
    only(request, ["child", "limit"])
    store = service_of(request).recorder.store
    try:
        store.get_digest(name)
    except InvalidValueError as error:
        raise Refusal(404, str(error)) from None
    with view_rows(store.database, name, child) as (columns, rows):
        found = list(islice(rows, limit + 1))
    return json_response({"columns": columns, "rows": found[:limit], "more": len(found) > limit})


def _instant(text: str | None, field: str, tz: tzinfo) -> np.datetime64 | None:
    if text is None:
        return None
    return np.datetime64(parse_time(text, field, tz, time.time_ns(), small_epochs=True), "ns")


def _pinned(**times: np.datetime64 | None) -> dict[str, str]:
    """Returns times for the link to the next page, by when one such as `-1h` would have moved."""
    return {name: f"{at}Z" for name, at in times.items() if at is not None}


def _csv(batches: Iterable[HistoryBatch], wide: bool) -> Response:
    """Streams the batches as CSV.

    Closing the pieces frees their temporary files, also when the client has left early.
    """

    def written() -> Generator[str]:
        yield from csv_pieces(batches, wide=wide)

    pieces = written()
    return StreamingResponse(pieces, media_type="text/csv", background=BackgroundTask(pieces.close))


def _parameters(request: Request) -> HistoryParameters:
    query = request.query_params
    return HistoryParameters.from_dict(
        {name: _parameter(name, query.getlist(name)) for name in query if name in _PARAMETERS}
    )


def _parameter(name: str, texts: list[str]) -> Any:
    """Converts a query's parameter.

    Text that is not of the parameter's type stays text, for `HistoryParameters` to refuse.
    """
    kind, text = _PARAMETERS[name].get("type"), texts[-1]
    if name == "compute":
        return [each.strip() for each in ",".join(texts).split(",") if each]
    if name == "timezone":
        return text.replace(" ", "+")  # the + of an offset arrives as a space
    if kind == "array":
        return texts
    if kind == "boolean":
        return _FLAGS.get(text.lower(), text)
    return int(text) if kind == "integer" and text.isdecimal() and len(text) < 20 else text


def _link(request: Request, **changes: object) -> str:
    return f"{request.url.path}?{request.url.include_query_params(**changes).query}"
