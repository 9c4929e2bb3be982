"""InfluxDB line protocol, parsed by columns: no Python runs per line or per value.

The thing is the series key with its tags sorted, and the fields are its properties. Values keep their
types exactly, and each thing's points keep their order. `few_points` spares a short text Polars' fixed cost.
"""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.ingest.rows import Rows
from thinghistory.core.time.instants import UNIT_NS
from thinghistory.formats.influx import grammar
from thinghistory.formats.pivot import Fields, codes, pivot
from thinghistory.formats.table import greatest_size
from thinghistory.formats.timestamps.epochs import LATEST_NS, counted_ns

PRECISIONS = UNIT_NS | {"n": 1, "u": 10**3, "µ": 10**3, "m": 60 * 10**9, "h": 3600 * 10**9}

OnBadLines = Callable[[pl.Series, str], None]

_sorted_series = lru_cache(maxsize=16384)(grammar.sorted_series)
_FLAGS = dict.fromkeys(grammar.TRUE, True) | dict.fromkeys(grammar.FALSE, False)
_PLAIN_POINT, _PLAIN_FIELD = re.compile(grammar.PLAIN_POINT), re.compile(grammar.PLAIN_FIELD)


class Point(NamedTuple):
    thing: str
    values: dict[str, Any]
    at_ns: int | None


@attrs.frozen
class Points:
    """Point `i` is of `things[thing_index[i]]` at `times[i]`, and has the `cells` of row `i`."""

    things: list[str]
    thing_index: NDArray[np.intp]
    times: NDArray[np.datetime64]
    cells: Fields

    def tables(self) -> list[Rows]:
        return pivot(self.things, self.thing_index, self.times, self.cells)


def refuse(lines: pl.Series, cause: str) -> NoReturn:
    raise InvalidValueError(f"line {lines[0]}: {cause}")


def parse(data: bytes, precision: str | None = "ns", **options: Any) -> list[Rows]:
    """Returns what `read` gives, for `Recorder.extend`."""
    return read(data, precision, **options).tables()


def read(
    data: bytes,
    precision: str | None = "ns",
    *,
    now_ns: int | None = None,
    first_line: int = 1,
    on_bad_lines: OnBadLines = refuse,
) -> Points:
    """Parses line protocol.

    `precision` is the unit of the timestamps; with `None` their size tells it. A point with no timestamp gets
    `now_ns`, and is bad without it. A bad line raises `InvalidValueError` with its number and the cause,
    unless `on_bad_lines` returns: then it is left out.
    """
    if precision is not None and precision not in PRECISIONS:
        raise InvalidValueError(f"precision must be one of ns, us, ms, s, m and h, not {precision!r:.60}")
    text, plain = _decode(data, first_line), b"\\" not in data and b'"' not in data
    if not plain or (points := _tidy_points(text, first_line)) is None:
        points = _split_points(_valid_lines(text, first_line, on_bad_lines))
    points = _stamped(points, precision, now_ns, on_bad_lines)
    cells = _cells(points, plain, on_bad_lines)
    thing_index, series = codes(points["series"])
    things: dict[str, int] = {}
    merged = np.array([things.setdefault(_sorted_series(key), len(things)) for key in series], np.intp)
    return Points(list(things), merged[thing_index], points["time"].to_numpy().view("M8[ns]"), cells)


def few_points(data: bytes, precision: str) -> list[Point] | None:
    """Returns the points, if each line is a `PLAIN_POINT`. All else, and so each error, is left to `read`."""
    if not (unit := PRECISIONS.get(precision)):
        return None
    points = []
    for line in _decode(data, 1).rstrip("\r\n").split("\n"):
        if not (found := _PLAIN_POINT.fullmatch(line)):
            return None
        at_ns = int(found["stamp"]) * unit if found["stamp"] else None
        if at_ns and abs(at_ns) > LATEST_NS:
            return None
        values = {
            name: float(number) if number else int(whole) if whole else _FLAGS.get(flag, text)
            for name, whole, number, flag, text in _PLAIN_FIELD.findall(found["fields"])
        }
        points.append(Point(_sorted_series(found["series"]), values, at_ns))
    return points


def _decode(data: bytes, first_line: int) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise InvalidValueError(f"line {line}: it is not UTF-8 text") from None


def _tidy_points(text: str, first_line: int) -> pl.DataFrame | None:
    """Does `_split_points` in half the time, for regular text with no quote or escape."""
    if any(mark in text for mark in "#\t\r"):
        return None
    whole = pl.Series([text if text.endswith("\n") else text + "\n"])
    if not whole.str.contains(grammar.TIDY_POINTS)[0]:
        return None
    parts = pl.first().str.split("\n").explode().str.splitn(" ", 3)
    named = parts.struct.rename_fields(["series", "fields", "stamp"]).struct.unnest()
    return whole.to_frame().select(named).head(-1).with_row_index("line", first_line)


def _valid_lines(text: str, first_line: int, on_bad_lines: OnBadLines) -> pl.DataFrame:
    whole = pl.Series("text", [text])
    lines = _checked(whole.str.split("\n").explode(), pl.int_range(pl.len()) + first_line)
    if not lines["valid"].all() and '"' in text:  # a string may hold line breaks
        pieces = (whole + "\n").str.extract_all(rf"(?:[ \t]*#.*|[ \t]*{grammar.POINT}[ \t\r]*|.*)\n")
        breaks = pl.col("text").str.count_matches("\n", literal=True)
        lines = _checked(pieces.explode(), breaks.cum_sum() - breaks + first_line)
    if lines["valid"].all():
        return lines
    bad = lines.filter(~lines["valid"])
    on_bad_lines(bad["line"], grammar.fault(bad["text"][0]))
    return lines.filter(lines["valid"])


def _checked(texts: pl.Series, line: pl.Expr) -> pl.DataFrame:
    text = pl.col("text")
    return (
        texts.to_frame()
        .lazy()
        .select(text.str.strip_chars(" \t\r\n"), line=line)
        .filter(text != "", ~text.str.starts_with("#"))
        .with_columns(valid=text.str.contains(f"^{grammar.POINT}$"))
        .collect(engine="in-memory")
    )


def _split_points(lines: pl.DataFrame) -> pl.DataFrame:
    """Returns the series, fields and stamp of each line. Cutting is ten times quicker than capture groups."""
    text, rest = pl.col("text"), pl.col("rest")
    series = text.str.extract_all(f"^{grammar.SERIES}").list.first()
    bare = rest.str.strip_chars_end("-0123456789")
    return (
        lines.lazy()
        .with_columns(series=series)
        .with_columns(rest=text.str.strip_prefix(pl.col("series")))
        .with_columns(bare=pl.when(bare.str.ends_with(" ")).then(bare))
        .select(
            "line",
            "series",
            fields=pl.coalesce("bare", rest).str.strip_chars(" "),
            stamp=rest.str.strip_prefix(pl.col("bare")),
        )
        .collect(engine="in-memory")
    )


def _stamped(
    points: pl.DataFrame, precision: str | None, now_ns: int | None, on_bad_lines: OnBadLines
) -> pl.DataFrame:
    stamps = points["stamp"]
    times = counted_ns(stamps.cast(pl.Int64, strict=False), PRECISIONS[precision] if precision else None)
    if now_ns is not None and stamps.has_nulls():
        times = times.set(stamps.is_null(), now_ns)
    points = points.insert_column(0, times.alias("time"))
    if not times.has_nulls():
        return points
    bad = points.filter(times.is_null())
    if (stamp := bad["stamp"][0]) is None:
        cause = "it has no timestamp"
    elif precision:
        cause = f"the timestamp {stamp[:40]} is out of range with precision {precision}"
    else:
        cause = f"the timestamp {stamp[:40]} is no time from 1973 on; give its unit with --time-format"
    on_bad_lines(bad["line"], cause)
    return points.drop_nulls("time")


def _cells(points: pl.DataFrame, plain: bool, on_bad_lines: OnBadLines) -> Fields:
    """Returns every field of every point. In `plain` text, no delimiter is escaped or quoted."""
    lists = points["fields"].str.split(",") if plain else points["fields"].str.extract_all(grammar.FIELD)
    rows = np.repeat(np.arange(len(lists)), lists.list.len().to_numpy())
    fields = lists.explode(empty_as_null=False)
    if plain:
        names, texts = fields.str.splitn("=", 2).struct.unnest()
    else:
        names = fields.str.extract_all(f"^{grammar.NAME}").list.first()
        texts = fields.str.strip_prefix(names).str.strip_prefix("=")
    name_index, distinct = codes(names, max(int(np.searchsorted(rows, 1)), 1))
    cells = Fields([_unescaped(name) for name in distinct], rows, name_index, list(_typed(texts)))
    if (unread := cells.without_value()).size:
        bad = np.unique(rows[unread])
        name, text = names[int(unread[0])], texts[int(unread[0])]
        on_bad_lines(points["line"].gather(bad), f"the field {name[:40]!r} is out of range: {text[:40]}")
        return cells.without_rows(bad)
    return cells


def _unescaped(name: str) -> str:
    return name.replace("\\ ", " ").replace("\\,", ",").replace("\\=", "=")


_READERS: list[Callable[[pl.Series], pl.Series]] = [
    lambda texts: texts.cast(pl.Float64, strict=False),
    lambda texts: texts.str.strip_chars_end("iu").cast(pl.Int64, strict=False),
    lambda texts: texts.str.strip_suffix("u").cast(pl.UInt64, strict=False),
    lambda texts: texts.is_in(grammar.TRUE).set(~texts.is_in(grammar.TRUE + grammar.FALSE), None),
    lambda texts: (
        texts.set(~texts.str.starts_with('"'), None)
        .str.strip_prefix('"')
        .str.strip_suffix('"')
        .str.replace_many(['\\"', "\\\\"], ['"', "\\"])
    ),
]


def _typed(texts: pl.Series) -> Iterator[tuple[NDArray[np.intp], NDArray[Any]]]:
    """Yields the positions and the values of each type that occurs. A number out of range is in none."""
    positions = np.arange(len(texts))
    for read in _READERS:
        values = read(texts)
        if values.dtype.is_float() and greatest_size(values) == math.inf:
            infinite = values.is_infinite()
            values = values.set(infinite, None)
            texts = texts.set(infinite.fill_null(False), "")
        if not values.has_nulls():
            yield positions, values.to_numpy()
            return
        unread = values.is_null()
        if not unread.all():
            mask = unread.to_numpy()
            yield positions[~mask], values.drop_nulls().to_numpy()
            positions, texts = positions[mask], texts.filter(unread)
