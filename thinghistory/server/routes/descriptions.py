"""The routes that give and take descriptions of properties."""

from fastapi import APIRouter, Request, Response

from thinghistory.core import checks
from thinghistory.core.descriptions import FIELDS, Describe
from thinghistory.server.routes import schemas
from thinghistory.server.routes.access import MayAdminister, MayRead, service_of
from thinghistory.server.routes.schemas import gives, takes
from thinghistory.server.transport.answers import json_response
from thinghistory.server.transport.bodies import read_json
from thinghistory.server.transport.queries import only

router = APIRouter(tags=["descriptions"])


@router.get("/api/descriptions", responses=gives(schemas.DESCRIPTIONS))
def list_descriptions(request: Request, grant: MayRead) -> Response:
    """The descriptions as they were given, the latest last. `/api/things` has each property's own."""
    only(request, [])
    return json_response({"descriptions": service_of(request).recorder.descriptions()})


@router.post("/api/descriptions", status_code=204, openapi_extra=takes(schemas.DESCRIPTION))
async def describe(request: Request, grant: MayAdminister) -> Response:
    """Sets the given fields of the properties that match. A field that is null is cleared."""
    names, service = ["things", "properties"], service_of(request)
    body = checks.fields(await read_json(request), "the body", [*names, *FIELDS], required=names)
    things, properties = (each if type(each := body.pop(name)) is list else [each] for name in names)
    rule = Describe.checked(things, properties, body)
    await service.committer.commit(
        lambda: service.recorder.describe(rule.things, rule.properties, **rule.fields)
    )
    return Response(status_code=204)
