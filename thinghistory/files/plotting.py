"""Draws a history: for each property its mean with a band from minimum to maximum. A gap stays a gap."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import NDArray

from thinghistory.core import aggregates
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import needs_extra, printable
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.grids import Months
from thinghistory.core.time.zones import zone
from thinghistory.files.extent import Scannable
from thinghistory.formats.output.writing import pieces

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PROPERTIES = 24
MAX_THINGS = 10

_USUAL_WINDOWS = 400
_MAX_WINDOWS = 50_000
_NAMES = {"avg": "mean", "time_avg": "mean over time", "std": "standard deviation", "first": "first value"}
_LEVELS = ("avg", "time_avg", "first")  # these lie within the band

Trace = NDArray[np.float64]  # rows of start and end (epoch seconds), value, minimum and maximum


def check_target(path: Path) -> None:
    """Fails before any work is done, if the picture could not be saved."""
    with needs_extra("plot", "--plot"):
        import matplotlib  # noqa: F401
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp"):
        raise InvalidValueError(f"--plot must name a .png, .svg, .pdf, .jpg or .webp file, not {str(path)!r}")
    if not path.parent.is_dir():
        raise InvalidValueError(f"--plot: there is no directory {str(path.parent)!r}")


def figure(history: Scannable, parameters: HistoryParameters, note: Callable[[str], None]) -> Figure:
    """Draws the first aggregate of `parameters` other than min, max and n. Without a window, it picks one."""
    aggregate = next((each for each in parameters.compute if each not in ("min", "max", "n")), "avg")
    parameters = attrs.evolve(
        parameters,
        sampling_window=_window(history, parameters.sampling_window),
        compute=[aggregate, "min", "max"],
        properties=parameters.properties and list(map(aggregates.property_of, parameters.properties)),
    )
    traces = _traces(history, parameters, aggregates.named(aggregate).suffix, note)
    if not traces:
        raise InvalidValueError("--plot: there are no numbers to draw")
    window = parameters.to_dict()["sampling_window"]
    band = ", with minimum to maximum" if aggregate in _LEVELS else ""
    what = f"{_NAMES.get(aggregate, aggregate)} per {window}{band}"
    return _drawn(traces, what, aggregate, parameters.timezone)


def save(picture: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        picture.savefig(path, dpi=110)


def _window(history: Scannable, asked: Any) -> Any:
    extent = history.extent()
    if isinstance(asked, Months) or (asked and extent.span_ns < _MAX_WINDOWS * timedelta_ns(asked)):
        return asked
    return extent.round_window(_USUAL_WINDOWS, values_each=2)


def _traces(
    history: Scannable, parameters: HistoryParameters, suffix: str, note: Callable[[str], None]
) -> dict[str, dict[str, Trace]]:
    parts: dict[str, dict[str, list[Trace]]] = defaultdict(lambda: defaultdict(list))
    properties: dict[str, int] = {}
    things: dict[str, int] = {}
    for batch, arrays in pieces(history.scan(parameters)):
        absent = np.full(len(batch), np.nan)
        for name in (key.removesuffix(suffix) for key in arrays if key.endswith(suffix)):
            if properties.setdefault(name, len(properties)) >= MAX_PROPERTIES:
                continue
            keys = [name + each for each in (suffix, ".Min", ".Max")]
            values = (np.ma.filled(arrays.get(key, absent), np.nan) for key in keys)
            table = np.stack([batch.times_ns / 1e9, batch.ends_ns / 1e9, *values], axis=1)
            drawn = np.isfinite(table).all(axis=1)
            for thing in dict.fromkeys(arrays["thing"][drawn]):
                if things.setdefault(thing, len(things)) < MAX_THINGS:
                    parts[name][thing].append(table[drawn & (arrays["thing"] == thing)])
    for found, limit, what in (properties, MAX_PROPERTIES, "properties"), (things, MAX_THINGS, "things"):
        if len(found) > limit:
            note(f"the plot shows the first {limit} of {len(found):,} {what}")
    return {
        name: {thing: np.concatenate(tables) for thing, tables in own.items()} for name, own in parts.items()
    }


def _drawn(traces: dict[str, dict[str, Trace]], what: str, aggregate: str, timezone: str) -> Figure:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    things = sorted({thing for own in traces.values() for thing in own})
    apart = len(things) > 1 and list(traces) in (["state"], ["value"], ["_value"])  # each has its own unit
    if apart:
        traces = {thing: {thing: own[thing]} for own in traces.values() for thing in things}
    columns = 1 if len(traces) <= 6 else 2
    rows = -(-len(traces) // columns)
    picture = Figure((7 + 4 * columns, 1 + max(1.8 * rows, 3.6)), layout="constrained")
    first = None
    for place, (name, own) in enumerate(traces.items()):
        axes = picture.add_subplot(rows, columns, place + 1, sharex=first)
        first = first or axes
        for thing, trace in own.items():
            _draw(axes, trace, f"C{things.index(thing)}", aggregate)
        _style(axes, name, timezone)
        if place < len(traces) - columns:
            axes.tick_params(labelbottom=False)
            axes.xaxis.get_offset_text().set_visible(False)
        else:
            axes.set_xlabel(f"time ({zone(timezone)})")
    picture.suptitle(f"{_label(things[0])}: {what}" if len(things) == 1 else what.capitalize())
    if len(things) > 1 and not apart:
        keys = [Line2D([], [], color=f"C{place}") for place in range(len(things))]
        picture.legend(keys, list(map(_label, things)), loc="outside lower center", ncols=3, frameon=False)
    return picture


def _style(axes: Axes, title: str, timezone: str) -> None:
    from matplotlib import dates

    axes.set_title(_label(title), loc="left", fontsize=10)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01)
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 9))
    locator = dates.AutoDateLocator(zone(timezone))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    labels = dates.ConciseDateFormatter(locator, zone(timezone))  # type: ignore[no-untyped-call]
    labels.formats[2] = labels.zero_formats[2] = "%b %d"
    axes.xaxis.set_major_formatter(labels)


def _draw(axes: Axes, trace: Trace, colour: str, aggregate: str) -> None:
    """Draws each window as a step from its start to its end. One that stands alone also gets a dot."""
    starts, ends, values, lows, highs = trace.T
    if aggregate not in _LEVELS:
        lows, highs = values * 0, values
    gaps = np.flatnonzero(starts[1:] > ends[:-1]) + 1
    times = _moments(np.insert(np.column_stack([starts, ends]).ravel(), 2 * gaps, starts[gaps]))
    line, low, high = (np.insert(np.repeat(each, 2), 2 * gaps, np.nan) for each in (values, lows, highs))
    axes.fill_between(times, low, high, color=colour, alpha=0.22, linewidth=0)
    axes.plot(times, line, color=colour, linewidth=1.1)
    edges = np.r_[0, gaps, len(trace)]
    alone = edges[:-1][np.diff(edges) == 1]
    axes.plot(_moments((starts + ends)[alone] / 2), values[alone], ".", color=colour, markersize=4)


def _moments(seconds: NDArray[np.float64]) -> NDArray[np.datetime64]:
    return (seconds * 1e6).astype("M8[us]")


def _label(text: str) -> str:
    """Escapes dollar signs, which Matplotlib would read as mathematics."""
    return printable(text if len(text) < 70 else text[:67] + "...").replace("$", r"\$")
