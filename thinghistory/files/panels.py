"""Chooses what a plot shows of each property, by its kind or by `compute`, and reads it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from thinghistory.core import aggregates
from thinghistory.core.parameters import HistoryParameters
from thinghistory.files.extent import Scannable
from thinghistory.formats.output.writing import pieces

MAX_PROPERTIES = 24
MAX_THINGS = 10

Trace = NDArray[np.float64]  # rows of start and end (epoch seconds), value, minimum and maximum


class Style(NamedTuple):
    aggregate: str
    meter: str | None = None


_STYLES = {
    "meter": Style("increase", "total"),
    "resetting_meter": Style("increase", "resetting"),
    "amount": Style("sum"),
    "state": Style("duration"),
    "angle": Style("angle_avg"),
}


@attrs.frozen
class Panel:
    """One property in one unit. `traces` are by thing, or else by the state of its one `thing`."""

    name: str
    aggregate: str
    unit: str
    thing: str | None
    traces: dict[str, Trace] = attrs.field(factory=dict, eq=False)


def panels(history: Scannable, parameters: HistoryParameters, note: Callable[[str], None]) -> list[Panel]:
    """Reads the first aggregate other than avg, min, max and n; without one, that of each property's kind."""
    asked = next((each for each in parameters.compute if each not in ("avg", "min", "max", "n")), None)
    described, usual = history.descriptions(), Style(asked or "avg")
    styles = {
        key: usual if asked else _STYLES.get(own.get("kind", ""), usual) for key, own in described.items()
    }
    parts: defaultdict[Panel, defaultdict[str, list[Trace]]] = defaultdict(lambda: defaultdict(list))
    names: dict[str, int] = {}
    things: dict[str, int] = {}
    for style in dict.fromkeys([usual, *styles.values()]):
        for thing, name, state, trace in _traces(history, parameters, style):
            if styles.get((thing, name), usual) == style:
                place, number = names.setdefault(name, len(names)), things.setdefault(thing, len(things))
                if place < MAX_PROPERTIES and number < MAX_THINGS:
                    unit = described.get((thing, name), {}).get("unit", "")
                    panel = Panel(name, style.aggregate, unit, None if state is None else thing)
                    parts[panel][thing if state is None else state].append(trace)
    for found, limit, what in (names, MAX_PROPERTIES, "properties"), (things, MAX_THINGS, "things"):
        if len(found) > limit:
            note(f"the plot shows the first {limit} of {len(found):,} {what}")
    return [
        attrs.evolve(panel, traces={label: np.concatenate(each) for label, each in own.items()})
        for panel, own in parts.items()
    ][:MAX_PROPERTIES]


def _traces(
    history: Scannable, parameters: HistoryParameters, style: Style
) -> Iterator[tuple[str, str, str | None, Trace]]:
    """Yields pieces of traces, each with its thing, its property and any state."""
    aggregate = aggregates.named(style.aggregate)
    parameters = attrs.evolve(
        parameters,
        compute=[style.aggregate, "min", "max"],
        meter=style.meter if style.meter and parameters.meter == "total" else parameters.meter,
        properties=parameters.properties and list(map(aggregates.property_of, parameters.properties)),
    )
    for batch, arrays in pieces(history.scan(parameters)):
        for key in arrays:
            name, found = aggregate.of_key(key) or (key, None)
            if found and found.name == aggregate.name:
                value = _filled(arrays[key], np.nan)
                extremes = (_filled(arrays.get(name + end, value), value) for end in (".Min", ".Max"))
                table = np.stack([batch.times_ns / 1e9, batch.ends_ns / 1e9, value, *extremes], axis=1)
                drawn = np.isfinite(table).all(axis=1)
                state = key.removeprefix(name + aggregate.suffix) if aggregate.by_state else None
                for thing in dict.fromkeys(arrays["thing"][drawn]):
                    yield thing, name, state, table[drawn & (arrays["thing"] == thing)]


def _filled(column: NDArray[Any], otherwise: Any) -> NDArray[np.float64]:
    return np.where(np.ma.getmaskarray(column), otherwise, np.ma.getdata(column))
