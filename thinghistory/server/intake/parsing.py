"""Parses a write's body into `Rows`. A body past a limit is refused before the costly steps."""

import time

import attrs
import numpy as np
from numpy.typing import NDArray

from thinghistory.core.catalog import MAX_PROPERTIES
from thinghistory.core.columnar.arrays import distinct
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.ingest.rows import Rows
from thinghistory.formats.influx import line_protocol
from thinghistory.formats.influx.line_protocol import Point, Points
from thinghistory.server.intake import updates
from thinghistory.server.transport.bodies import MAX_CONTAINERS, MAX_VALUES, check_count, parse_json

SMALL = 4096  # bytes that take less time to parse than to hand to a thread
PIECE = 1 << 20  # parsing lines takes twenty times the room of the text


@attrs.frozen
class PointList:
    """Points that are not made into tables yet, since they may need none, or share them with others."""

    points: list[Point]

    def tables(self) -> list[Rows]:
        return updates.gathered(self.points, time.time_ns()).tables()


Write = PointList | list[Rows]


def from_json(body: bytes) -> Write:
    given = parse_json(body)
    if not isinstance(given, list):
        point = updates.checked_update(given, "the update")
        _check_properties(len(point.values))
        return PointList([point])
    if given and len(body) <= SMALL:
        return PointList(updates.each_checked(given))
    return _tables([updates.checked_updates(given, time.time_ns())])


def from_few_lines(body: bytes, precision: str) -> PointList | None:
    """Parses a short body of plain lines, or returns None if it needs `from_lines`."""
    points = line_protocol.few_points(body, precision) if len(body) <= SMALL else None
    return PointList(points) if points else None


def from_lines(body: bytes, precision: str) -> Write:
    check_count(body, b"\n", MAX_CONTAINERS, "lines")
    check_count(body, b"=", MAX_VALUES, "fields and tags")
    lots, start, line, now_ns = [], 0, 1, time.time_ns()
    while end := body.find(b"\n", start + PIECE) + 1:
        try:
            lots.append(line_protocol.read(body[start:end], precision, now_ns=now_ns, first_line=line))
        except InvalidValueError:
            if body.find(b'"', start, end) < 0:
                raise
            break  # the cut may have fallen within a string
        start, line = end, line + body.count(b"\n", start, end)
    lots.append(line_protocol.read(body[start:], precision, now_ns=now_ns, first_line=line))
    return _tables(lots)


def _tables(lots: list[Points]) -> list[Rows]:
    if sum(len(points.cells.rows) for points in lots) > MAX_PROPERTIES:
        _check_properties(len(distinct(np.concatenate([_property_hashes(points) for points in lots]))))
    return [table for points in lots for table in points.tables()]


def _property_hashes(points: Points) -> NDArray[np.int64]:
    """Returns a hash for each distinct property of each thing. Collisions can only lower their count."""
    things, names = (np.fromiter(map(hash, each), np.int64) for each in (points.things, points.cells.names))
    return distinct(3 * things[points.thing_index[points.cells.rows]] + names[points.cells.name_index])


def _check_properties(count: int) -> None:
    """Refuses too many properties at once. The recorder would take seconds to get there."""
    if count > MAX_PROPERTIES:
        raise InvalidValueError(
            f"a recorder holds {MAX_PROPERTIES:,} properties at most, and the request names {count:,}"
        )
