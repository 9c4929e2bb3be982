"""The filter language, compiled to SQL with bound values.

A filter is true or false, never NULL, so NOT is its exact opposite. A wrong filter is refused with the path
to the fault.
"""

import math
import operator
from collections.abc import Callable, Mapping
from itertools import batched
from typing import Any

from sqlalchemy import Grouping, and_, case, exists, false, literal, not_, or_, select, true, type_coerce
from sqlalchemy.types import NullType

from thinghistory.core import checks
from thinghistory.core.errors import InvalidTypeError, InvalidValueError
from thinghistory.core.messages import brief
from thinghistory.store import documents
from thinghistory.store.databases.database import Database, Field, Sql
from thinghistory.store.records import LABELS
from thinghistory.store.schema import ORDER, events, histories

Filter = Mapping[str, Any]

DEEPEST = 16
MOST_TERMS = 500

_CHAIN = 24
_COMPARISONS: dict[str, Callable[[Any, Any], Sql]] = {
    "EQ": operator.eq,
    "NEQ": operator.ne,
    "LT": operator.lt,
    "LTE": operator.le,
    "GT": operator.gt,
    "GTE": operator.ge,
}
_FORMS = ("key", "AND", "OR", "NOT", "SUBJECT", "EVENTEXISTSWHERE")
_COMPANIONS = {"key": tuple(_COMPARISONS), "EVENTEXISTSWHERE": ("INTOP", "INTAIL")}
_WORDS = (*_FORMS, *_COMPARISONS, "INTOP", "INTAIL")
_TOP_KEYS = ("id", *LABELS, "created", "lastupdated")


def history_condition(
    database: Database, filter: object, path: str = "filter", *, top_only: bool = False
) -> Sql:
    """Returns a condition on `histories`. With `top_only`, it may not look at the subject or the events."""
    return _Compiler(database, top_only).compile(filter, path, None, 0)


def event_condition(database: Database, filter: object, body: Sql, path: str = "eventFilter") -> Sql:
    """Returns a condition on the event whose JSON is `body`."""
    return _Compiler(database, False).compile(filter, path, body, 0)


class _Compiler:
    def __init__(self, database: Database, top_only: bool) -> None:
        self._database = database
        self._top_only = top_only
        self._terms = 0

    def compile(self, filter: object, path: str, document: Sql | None, depth: int) -> Sql:
        """Compiles a filter. `document` is the subject or event that keys refer to, or None at the top."""
        self._terms += 1
        if depth > DEEPEST or self._terms > MOST_TERMS:
            raise InvalidValueError(f"{path}: a filter has {MOST_TERMS} terms and {DEEPEST} levels at most")
        parts = checks.fields(filter, path, _WORDS)
        form = _form(parts, path)
        inner, inside = parts[form], f"{path}.{form}"
        if form == "key":
            return self._test(parts, path, document)
        if form == "NOT":
            return not_(self.compile(inner, inside, document, depth + 1).self_group())
        if form in ("AND", "OR"):
            if not isinstance(inner, list | tuple) or not inner:
                raise InvalidValueError(f"{inside} must be a list of one or more filters")
            terms = [
                self.compile(term, f"{inside}[{i}]", document, depth + 1) for i, term in enumerate(inner)
            ]
            return _joined(terms, form)
        if document is not None:
            raise InvalidValueError(f'{inside} cannot be used here: name the field, as in {{"key": "event"}}')
        if self._top_only:
            raise InvalidValueError(
                f"{inside}: a digest's filter sees only {', '.join(_TOP_KEYS)}; use eventFilter for events"
            )
        if form == "SUBJECT":
            return self.compile(inner, inside, histories.c.subject, depth + 1)
        return self._event_exists(parts, path, depth)

    def _event_exists(self, parts: dict[str, Any], path: str, depth: int) -> Sql:
        among = select(events.c.body).where(events.c.hid == histories.c.id).correlate(histories)
        for word, order in (("INTOP", ORDER), ("INTAIL", [column.desc() for column in ORDER])):
            if word in parts:
                among = among.order_by(*order).limit(checks.integer(parts[word], f"{path}.{word}", 1))
        body = among.subquery().c.body
        return exists().where(
            self.compile(parts["EVENTEXISTSWHERE"], f"{path}.EVENTEXISTSWHERE", body, depth + 1)
        )

    def _test(self, parts: dict[str, Any], path: str, document: Sql | None) -> Sql:
        key = documents.storable(checks.text(parts["key"], f"{path}.key"))
        word = next((word for word in parts if word != "key"), None)
        value = None if word is None else _operand(parts[word], word, f"{path}.{word}")
        if document is None and checks.one_of(key, f"{path}.key", _TOP_KEYS) not in LABELS:
            return true() if word is None else _column_test(key, word, value)
        field = self._database.field(histories.c.labels if document is None else document, key)
        return field.json().is_not(None) if word is None else _field_test(field, word, value)


def _joined(terms: list[Sql], word: str) -> Sql:
    """Joins terms, in brackets of a few each: SQLite nests a chain, and allows 1,000 levels."""
    join = and_ if word == "AND" else or_
    if len(terms) > _CHAIN:
        # Without the coercion, SQLAlchemy takes the brackets away again.
        terms = [
            type_coerce(Grouping(join(*some)), NullType()) for some in batched(terms, _CHAIN, strict=False)
        ]
    return join(*terms)


def _form(parts: dict[str, Any], path: str) -> str:
    forms = [word for word in parts if word in _FORMS]
    if len(forms) != 1:
        raise InvalidValueError(f"{path} needs exactly one of {', '.join(_FORMS)}")
    others = [word for word in parts if word != forms[0]]
    for word in others:
        if word not in _COMPANIONS.get(forms[0], ()):
            raise InvalidValueError(f"{path}: {word} does not go with {forms[0]}")
    if len(others) > 1:
        raise InvalidValueError(f"{path} has both {others[0]} and {others[1]}: join two filters with AND")
    return forms[0]


def _operand(value: Any, word: str, path: str) -> Any:
    value = documents.plain(value, path)
    if not (isinstance(value, str | int | float) or (value is None and word == "EQ")):
        raise InvalidTypeError(f"{path} must be text, a number or a bool, not {brief(value)}")
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidValueError(f"{path} must be a finite number, not {value}")
    return documents.storable(value) if isinstance(value, str) else value


def _kind(value: object) -> str:
    if value is None:
        return "null"
    return "string" if isinstance(value, str) else "boolean" if isinstance(value, bool) else "number"


def _field_test(field: Field, word: str, value: Any) -> Sql:
    comparison = true() if value is None else _COMPARISONS[word](*field.operands(value))
    return case((field.is_a(_kind(value)), comparison), else_=false())


def _column_test(key: str, word: str, value: Any) -> Sql:
    if _kind(value) != ("string" if key == "id" else "number"):
        return false()
    if key == "id":
        return _COMPARISONS[word](histories.c.public_id, value.lower())
    return _COMPARISONS[word](histories.c[key], literal(float(value)))
