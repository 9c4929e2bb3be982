"""The JSON Schemas in the OpenAPI description. They only describe: the library validates."""

from typing import Any

from thinghistory.core import aggregates
from thinghistory.core.aggregates.increase import METERS
from thinghistory.core.descriptions import KINDS

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
NAME: Schema = TEXT | {"minLength": 1, "maxLength": 1024}
COUNT: Schema = {"type": "integer", "minimum": 0}
FLAG: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object"}
TIME: Schema = TEXT | {"format": "date-time"}
TEXT_OR_NULL: Schema = {"type": ["string", "null"]}
DURATION: Schema = {"type": ["string", "number"], "examples": ["1m"]}


def array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def record(required: dict[str, Schema], **optional: Schema) -> Schema:
    return OBJECT | {"properties": required | optional, "required": list(required)}


def closed(required: dict[str, Schema], **optional: Schema) -> Schema:
    return record(required, **optional) | {"additionalProperties": False}


def one_or_more(schema: Schema) -> Schema:
    return {"anyOf": [schema, array(schema)]}


def takes(schema: Schema, media_type: str = "application/json") -> dict[str, Any]:
    """Returns the `openapi_extra` of a route that reads its own body."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def gives(schema: Schema, status: int = 200) -> dict[int | str, dict[str, Any]]:
    """Returns the `responses` of a route that makes its own answer."""
    return {status: {"content": {"application/json": {"schema": schema}}}}


UPDATES = one_or_more(
    closed(
        {"thing": NAME, "values": OBJECT}, at={"anyOf": [TIME, {"type": "number", "title": "epoch seconds"}]}
    )
) | {"examples": [{"thing": "plant/boiler", "values": {"temp": 71.3}}]}
LINES = TEXT | {"examples": ["boiler,site=north temp=71.3,burning=true"]}

ENTRY = record(
    {"sequence": COUNT, "thing": TEXT, "time": TIME, "end": TIME, "values": OBJECT},
    **dict.fromkeys(("initial", "revised", "partial"), FLAG),
)
HISTORY = record({"next": TEXT_OR_NULL}, entries=array(ENTRY), rows=array(record({"time": TIME})))
POLLED = record({"entries": array(ENTRY), "pending": COUNT, "lost": COUNT})
THINGS = record(
    {
        "things": array(record({"thing": TEXT, "time": TIME, "values": OBJECT}, descriptions=OBJECT)),
        "total": COUNT,
        "next": TEXT_OR_NULL,
    }
)

PARAMETERS: dict[str, Schema] = {
    **dict.fromkeys(("properties", "properties_to_exclude"), array(NAME)),
    **dict.fromkeys(("sampling_window", "cooldown_period", "window_offset", "max_hold"), DURATION),
    "compute": array(
        {
            "anyOf": [
                {"enum": [each.name for each in aggregates.AGGREGATES]},
                TEXT | {"pattern": r"^p[0-9]{1,3}(\.[0-9]+)?$"},
            ]
        }
    ),
    "timezone": TEXT | {"examples": ["Europe/Berlin"]},
    "meter": {"enum": [*METERS]},
    "fill": {"enum": ["previous"]},
    **dict.fromkeys(("max_count", "max_bytes"), COUNT),
    **dict.fromkeys(("max_age", "token_expiration"), DURATION),
    **dict.fromkeys(
        ("persistent", "changes_only", "ignore_existing_history", "maintain_history_store"), FLAG
    ),
    **dict.fromkeys(("report_unchanged_properties", "report_initial_values"), FLAG),
    **dict.fromkeys(("owner_name", "owner_thing"), NAME),
    "history_store_parameters": closed({}, expires_after=DURATION, priority=COUNT, update_table_name=NAME),
}
REGISTRATION = closed({"things": one_or_more(NAME)}, parameters=closed({}, **PARAMETERS))
CONSUMER = record(
    {"token": TEXT, "things": array(TEXT), "parameters": OBJECT, "lag": {"type": "number"}}
    | dict.fromkeys(("sequence", "cleared", "uncleared", "lost"), COUNT),
    mirror=OBJECT,
)
DESCRIPTION = closed(
    {"things": one_or_more(NAME), "properties": one_or_more(NAME)},
    unit=TEXT_OR_NULL,
    kind={"enum": [*KINDS, None]},
    valid={"type": ["array", "null"], "items": {"type": ["number", "null"]}, "minItems": 2, "maxItems": 2},
)
DESCRIPTIONS = record({"descriptions": array(DESCRIPTION)})
CLEARING = closed({"through": COUNT})
STATUS = record(
    {"node": TEXT, "things": COUNT, "samples": COUNT, "history": OBJECT, "consumers": array(CONSUMER)}
    | dict.fromkeys(("plugins", "aggregators", "digests"), array(OBJECT))
)
DIGEST_ROWS = record({"columns": array(TEXT), "rows": array({"type": "array"}), "more": FLAG})
