"""Draws a history, with a panel for each property. A gap stays a gap."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import NDArray

from thinghistory.core import aggregates
from thinghistory.core.aggregates.percentile import Percentile
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import needs_extra, printable
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.time.durations import timedelta_ns
from thinghistory.core.time.grids import Months
from thinghistory.core.time.zones import zone
from thinghistory.files.extent import Scannable
from thinghistory.files.panels import Panel, Trace, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_USUAL_WINDOWS = 400
_MAX_WINDOWS = 50_000
_MOST_STATES = 9  # with a colour of their own
_NAMES = {"avg": "mean", "time_avg": "mean over time", "std": "standard deviation", "first": "first value"}
_NAMES |= {
    "angle_avg": "mean direction",
    "duration": "seconds in each state",
    "starts": "starts of each state",
}
_UNITS = {"integral": "{} \N{MULTIPLICATION SIGN} h", "coverage": "", "duration": "", "starts": ""}


Floats = NDArray[np.float64]


def check_target(path: Path) -> None:
    """Fails before any work is done, if the picture could not be saved."""
    with needs_extra("plot", "--plot"):
        import matplotlib  # noqa: F401
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp"):
        raise InvalidValueError(f"--plot must name a .png, .svg, .pdf, .jpg or .webp file, not {str(path)!r}")
    if not path.parent.is_dir():
        raise InvalidValueError(f"--plot: there is no directory {str(path.parent)!r}")


def figure(history: Scannable, parameters: HistoryParameters, note: Callable[[str], None]) -> Figure:
    """Draws what `panels` reads. Without a window, it picks one."""
    parameters = attrs.evolve(parameters, sampling_window=_window(history, parameters.sampling_window))
    if not (found := panels(history, parameters, note)):
        raise InvalidValueError("--plot: there are no numbers to draw")
    return _drawn(found, parameters.to_dict()["sampling_window"], parameters.timezone)


def save(picture: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        picture.savefig(path, dpi=110)


def _window(history: Scannable, asked: Any) -> Any:
    extent = history.extent()
    if isinstance(asked, Months) or (asked and extent.span_ns < _MAX_WINDOWS * timedelta_ns(asked)):
        return asked
    return extent.round_window(_USUAL_WINDOWS, values_each=2)


def _has_band(aggregate: str) -> bool:
    """Returns whether its results lie between the minimum and the maximum."""
    return aggregate in ("avg", "time_avg", "first") or isinstance(aggregates.named(aggregate), Percentile)


def _drawn(found: list[Panel], window: str, timezone: str) -> Figure:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    def what(panel: Panel) -> str:
        band = ", with minimum to maximum" if _has_band(panel.aggregate) else ""
        return f"{_NAMES.get(panel.aggregate, panel.aggregate)} per {window}{band}"

    things = sorted({thing for each in found for thing in ([each.thing] if each.thing else each.traces)})
    # Things whose one property is called so each have their own unit.
    if apart := len(things) > 1 and {each.name for each in found} in ({"state"}, {"value"}, {"_value"}):
        found = [part for each in found for part in _by_thing(each)]
    alike, columns = len(set(map(what, found))) == 1, 1 if len(found) <= 6 else 2
    rows = -(-len(found) // columns)
    picture = Figure((7 + 4 * columns, 1 + max(1.8 * rows, 3.6)), layout="constrained")
    first = None
    for place, panel in enumerate(found):
        axes = picture.add_subplot(rows, columns, place + 1, sharex=first)
        first = first or axes
        if panel.thing:
            _draw_states(axes, panel.traces)
        for thing, trace in {} if panel.thing else panel.traces.items():
            _draw(axes, trace, f"C{things.index(thing)}", panel.aggregate)
        title = f"{panel.thing}: {panel.name}" if panel.thing and len(things) > 1 else panel.name
        _style(axes, _label(title) if alike else f"{_label(title)}: {what(panel)}", timezone)
        axes.set_ylabel(_label(panel.unit and _UNITS.get(panel.aggregate, "{}").format(panel.unit)))
        if place < len(found) - columns:
            axes.tick_params(labelbottom=False)
            axes.xaxis.get_offset_text().set_visible(False)
        else:
            axes.set_xlabel(f"time ({zone(timezone)})")
    heading = [*map(_label, things[:1] * (len(things) == 1)), *[what(found[0])] * alike]
    picture.suptitle(": ".join(heading) if len(things) == 1 else "".join(heading).capitalize())
    if len(things) > 1 and not apart and not all(each.thing for each in found):
        keys = [Line2D([], [], color=f"C{place}") for place in range(len(things))]
        picture.legend(keys, list(map(_label, things)), loc="outside lower center", ncols=3, frameon=False)
    return picture


def _by_thing(panel: Panel) -> list[Panel]:
    if panel.thing:
        return [panel]
    return [
        attrs.evolve(panel, name=thing, traces={thing: own}) for thing, own in sorted(panel.traces.items())
    ]


def _style(axes: Axes, title: str, timezone: str) -> None:
    from matplotlib import dates

    axes.set_title(title, loc="left", fontsize=10)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01)
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 9))
    locator = dates.AutoDateLocator(zone(timezone))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    labels = dates.ConciseDateFormatter(locator, zone(timezone))  # type: ignore[no-untyped-call]
    labels.formats[2] = labels.zero_formats[2] = "%b %d"
    axes.xaxis.set_major_formatter(labels)


def _steps(starts: Floats, ends: Floats, *columns: Floats) -> list[NDArray[Any]]:
    """Returns times, and then each column, with a step for each window and a break at each gap."""
    gaps = np.flatnonzero(starts[1:] > ends[:-1]) + 1
    times = _moments(np.insert(np.column_stack([starts, ends]).ravel(), 2 * gaps, starts[gaps]))
    return [times, *(np.insert(np.repeat(each, 2), 2 * gaps, np.nan) for each in columns)]


def _draw(axes: Axes, trace: Trace, colour: str, aggregate: str) -> None:
    """Draws each window as a step from its start to its end. One that stands alone also gets a dot."""
    starts, ends, values, lows, highs = trace.T
    if aggregate == "angle_avg":  # a line from 359 to 1 would pass through south
        axes.plot(_moments((starts + ends) / 2), values, ".", color=colour, markersize=4)
        axes.set(ylim=(-10, 370), yticks=range(0, 361, 90))
        return
    band = (lows, highs) if _has_band(aggregate) else (values * 0, values)
    times, line, low, high = _steps(starts, ends, values, *band)
    axes.fill_between(times, low, high, color=colour, alpha=0.22, linewidth=0)
    axes.plot(times, line, color=colour, linewidth=1.1)
    apart = np.r_[True, starts[1:] > ends[:-1], True]
    alone = apart[:-1] & apart[1:]
    axes.plot(_moments((starts + ends)[alone] / 2), values[alone], ".", color=colour, markersize=4)


def _draw_states(axes: Axes, traces: dict[str, Trace]) -> None:
    """Stacks the states in each window, the largest first. The smallest share one colour."""
    starts, ends = np.unique(np.concatenate([*traces.values()])[:, :2], axis=0).T
    names = sorted(traces, key=lambda name: -traces[name][:, 2].sum())
    amounts = np.zeros((min(len(names), _MOST_STATES + 1), len(starts)))
    for place, name in enumerate(names):
        amounts[min(place, _MOST_STATES), np.searchsorted(starts, traces[name][:, 0])] += traces[name][:, 2]
    layers = axes.stackplot(*_steps(starts, ends, *amounts), linewidth=0)
    labels = [*map(_label, names[:_MOST_STATES]), "others"][: len(layers)]
    axes.legend(layers, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


def _moments(seconds: Floats) -> NDArray[np.datetime64]:
    return (seconds * 1e6).astype("M8[us]")


def _label(text: str) -> str:
    """Escapes dollar signs, which Matplotlib would read as mathematics."""
    return printable(text if len(text) < 70 else text[:67] + "...").replace("$", r"\$")
