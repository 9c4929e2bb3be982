"""The history and digest methods, with their parameters and results in JSON. Times are epoch milliseconds."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import attrs
import numpy as np

from thinghistory.core import checks
from thinghistory.core.entries.batch import jsonable
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.core.time.instants import checked_ns
from thinghistory.store.history_store import HistoryStore
from thinghistory.store.reading import read_events_after
from thinghistory.store.records import LABELS, Event, History, checked_labels, event_place, history_id

Params = dict[str, Any]

MOST_EVENTS = 10_000  # in one answer


@attrs.frozen
class Method:
    right: str
    call: Callable[[HistoryStore, Params], Any]


def _labels(params: Params) -> list[Any]:
    labels = [params.get(name) for name in LABELS]
    while len(labels) > 1 and labels[-1] is None:
        labels.pop()
    if None in labels:
        raise InvalidValueError(f"params needs {LABELS[labels.index(None)]!r}: labels are given with no gap")
    return labels


def _given(params: Params, *known: str, required: tuple[str, ...] = ()) -> Params:
    """Checks the parameters, and drops those that are null."""
    given = checks.fields(params, "params", known, required)
    return {name: value for name, value in given.items() if value is not None}


def logged(params: Params) -> Params:
    """Returns the result of `log`."""
    return {"id": history_id(checked_labels(_labels(params)))}


def _log(store: HistoryStore, params: Params) -> Params:
    options = "subject", "seal", "expires_after", "priority", "availability"
    given = _given(params, *LABELS, "event", "timestamp", *options, required=("event",))
    at = _instant(given["timestamp"]) if "timestamp" in given else None
    chosen = {name: given[name] for name in options if name in given}
    store.log(_labels(given), given["event"], at=at, **chosen)
    return logged(params)


def _instant(milliseconds: Any) -> np.datetime64:
    if type(milliseconds) not in (int, float) or abs(milliseconds) >= 2**63:
        raise InvalidTypeError(f"timestamp must be epoch milliseconds, not {brief(milliseconds)}")
    return np.datetime64(checked_ns(round(milliseconds * 1000) * 1000, "timestamp"), "ns")


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def _shown(history: History, events: Sequence[Event]) -> Params:
    page = events[: MOST_EVENTS + 1]
    return {
        "id": history.id,
        **dict(zip(LABELS, history.labels, strict=False)),
        "subject": jsonable(history.subject),
        "sealed": history.sealed,
        "created": _milliseconds(history.created),
        "lastupdated": _milliseconds(history.last_updated),
        "eventcount": len(history.events),
        "events": [
            {
                "id": each.id,
                "timestamp": each.time_ns // 10**6,
                "node": each.node,
                "event": jsonable(each.values),
            }
            for each in page[:MOST_EVENTS]
        ],
        "next": page[-2].id if len(page) > MOST_EVENTS else None,
    }


def _get_history(store: HistoryStore, params: Params) -> Params | None:
    given = _given(params, *LABELS, "after")
    if (history := store.get_history(_labels(given))) is None:
        return None
    if "after" not in given:
        return _shown(history, history.events)
    if event_place(after := given["after"])[0] != history.id:
        raise InvalidValueError(f"after must be the id of an event in this history, not {brief(after)}")
    return _shown(history, read_events_after(store.database, after, MOST_EVENTS + 1))


def _get_histories(store: HistoryStore, params: Params) -> Params:
    given = _given(params, "filter", "after", "limit")
    after = checks.integer(given.get("after", 0), "after", 0)
    limit = checks.integer(given.get("limit", 1000), "limit", 1, 10_000)
    shown: list[Params] = []
    events = 0
    for number, history in store.numbered_histories(given.get("filter"), after):
        if len(shown) == limit or events >= MOST_EVENTS:
            return {"histories": shown, "next": after}
        shown.append(_shown(history, history.events))
        after, events = number, events + len(history.events)
    return {"histories": shown, "next": None}


def _delete_histories(store: HistoryStore, params: Params) -> Params:
    return {"deleted": store.delete_histories(_given(params, "filter").get("filter", {}))}


def _digest_histories(store: HistoryStore, params: Params) -> Params:
    return store.digest_histories(**_given(params, "name", "batchsize", required=("name",)))


def _list_digests(store: HistoryStore, params: Params) -> list[Params]:
    if params:
        raise InvalidValueError("listDigests takes no parameters")
    return store.list_digests()


def _update_digest(store: HistoryStore, params: Params) -> Params:
    changes = dict(params)
    return store.update_digest(checks.text(changes.pop("name", None), "name"), **changes)


def _delete_digest(store: HistoryStore, params: Params) -> Params:
    store.delete_digest(name := _given(params, "name", required=("name",))["name"])
    return {"digest_deleted": name}


METHODS = {
    "log": Method("write", _log),
    "getHistory": Method("read", _get_history),
    "getHistories": Method("read", _get_histories),
    "deleteHistories": Method("admin", _delete_histories),
    "registerDigest": Method("admin", HistoryStore.register_digest),
    "digestHistories": Method("admin", _digest_histories),
    "listDigests": Method("read", _list_digests),
    "updateDigest": Method("admin", _update_digest),
    "deleteDigest": Method("admin", _delete_digest),
}
