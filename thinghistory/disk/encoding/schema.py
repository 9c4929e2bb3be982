"""The tags and field names under which values are stored.

They are declared here, apart from Python's names, so that renaming a class or a field changes no file. The
strings must never change: users' directories hold them. An aggregate declares its own in `STORED_AS`, and
`HistoryParameters` are stored under their public names.
"""

from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from thinghistory.core import aggregates, ops
from thinghistory.core.aggregates.aggregate import Totals
from thinghistory.core.aggregates.carrying import Stateful
from thinghistory.core.aggregates.cells import Cells
from thinghistory.core.aggregates.meter_carry import Meter
from thinghistory.core.catalog import Define, LayoutColumns, Layouts, SavedCatalog, SeriesTable
from thinghistory.core.columnar.samples import Samples
from thinghistory.core.columnar.table import Bundle
from thinghistory.core.columnar.values import FLOAT
from thinghistory.core.delivery.feed import FeedState
from thinghistory.core.delivery.ring import EntryRange
from thinghistory.core.delivery.update_feed import OrderRange, UpdateState
from thinghistory.core.delivery.window_feed import MinOrders, WindowState
from thinghistory.core.descriptions import Describe
from thinghistory.core.entries.entries import Entries, EntryRows, Properties, Results, absent_like, is_present
from thinghistory.core.history.block import Block, Extents
from thinghistory.core.history.current import CurrentSamples
from thinghistory.core.registry import SavedRegistration, SavedRegistry
from thinghistory.core.state import SavedState
from thinghistory.core.time.instants import EARLIEST
from thinghistory.core.time.spans import Spans, SpanSlots
from thinghistory.core.windows.carries import Carries
from thinghistory.core.windows.owed import OwedState, ThingClocks
from thinghistory.core.windows.recipe import IN_BRACKETS, SHOWS_VALUE
from thinghistory.core.windows.timers import Timers
from thinghistory.disk.encoding.form import Form, Stored

TABLE = "Table"  # the tag of every table; the field that holds one says which class it is

# In a stored entry, `keys` has a bit for each key that a property shows. Any other aggregate's key shows
# wherever its column has a value.
_KEY_BITS = {
    "avg": 2,
    "min": 4,
    "max": 8,
    "n": 16,
    "sum": 32,
    "std": 64,
    "first": 128,
    "time_avg": 256,
    "increase": 512,
}
_FORM_BITS = {SHOWS_VALUE: 1, IN_BRACKETS: 1 << 15}
_KEYS_OF_FORM = np.array(
    [sum(bit for own, bit in _FORM_BITS.items() if form & own) for form in range(4)], np.uint16
)


@attrs.frozen(eq=False)
class FrameAddress:
    name: str  # of its file
    offset: int
    length: int


def _dump_totals(bundle: Bundle) -> Stored:
    return {name: getattr(each, own) for each in bundle.tables() for own, name in each.STORED_AS.items()}


def _load_totals(stored: Stored, kinds: Iterable[type[Totals]]) -> Bundle:
    """Returns the tables of those classes that are stored. A column that format 1 lacks is blank."""
    bundle = Bundle()
    for kind in dict.fromkeys(kinds):  # several aggregates may share one
        if columns := {own: stored[name] for own, name in kind.STORED_AS.items() if name in stored}:
            bundle.set(kind.from_columns(vars(kind.blank(len(stored["series"]))) | columns))
    return bundle


class _CellsForm(Form):
    def dump(self, value: Cells) -> Stored:
        return super().dump(value) | _dump_totals(value.totals)

    def load(self, stored: Stored, **further: Any) -> Any:
        return super().load(
            stored, totals=_load_totals(stored, (each.totals for each in aggregates.AGGREGATES))
        )


class _CarriesForm(Form):
    def dump(self, value: Carries) -> Stored:
        return super().dump(value) | _dump_totals(value.states)

    def load(self, stored: Stored, **further: Any) -> Any:
        kinds = (each.carry for each in aggregates.AGGREGATES if isinstance(each, Stateful))
        states = _load_totals(stored, kinds)
        if "last" in stored:
            return super().load(stored, states=states)
        return _carries_of_0_3(stored, states)


def _carries_of_0_3(stored: Stored, states: Bundle) -> Carries:
    """Converts the carries of releases up to 0.3, which had just a held number and a meter's last reading."""
    meter, passed, series = states.get(Meter), stored["passed"], stored["series"]
    meter.number[:, -1] = np.where(passed, stored["accepted"], stored["reading"])
    meter.time[:, -1] = meter.last_read
    meter.known_from[stored["basis"] < EARLIEST] = EARLIEST + 1
    unknown = attrs.evolve(Samples.blank(len(series)), series=series, time=stored["time"])
    kind = np.full(len(series), FLOAT, np.uint8)
    return Carries(
        series, attrs.evolve(unknown, kind=kind, bits=stored["number"].view(np.int64)), unknown, states
    )


class _PropertiesForm(Form):
    """Each aggregate's results are a column with its name."""

    def dump(self, value: Properties) -> Stored:
        keys, results = _KEYS_OF_FORM.take(value.form), vars(value.results)
        for name in results.keys() & _KEY_BITS:
            keys |= is_present(results[name]) * np.uint16(_KEY_BITS[name])
        return super().dump(value) | {"keys": keys} | results

    def load(self, stored: Stored, **further: Any) -> Any:
        keys = stored["keys"]
        results = {
            name: stored[name] for name in aggregates.in_order(stored.keys() - {"keys", *self.names.values()})
        }
        for name in results.keys() & _KEY_BITS:
            results[name] = np.where(keys & _KEY_BITS[name], results[name], absent_like(results[name]))
        form = np.bitwise_or.reduce([(keys & bit != 0) * np.uint8(own) for own, bit in _FORM_BITS.items()])
        return super().load(stored, form=form, results=Results(results))


FORMS: dict[type, Form] = {}


def _declare(tag: str | None, kind: type, /, form: type[Form] = Form, **fields: Any) -> Callable[[Any], Any]:
    """Registers how a class is stored, and returns the function that loads it."""
    FORMS[kind] = form(tag, kind, **fields)
    return FORMS[kind].load


_SPAN: dict[str, Any] = {"thing": "thing", "start": "start", "end": "end"}
_VALUE: dict[str, Any] = {"kind": "kind", "bits": "bits", "packed": "packed"}
_SAMPLE: dict[str, Any] = _VALUE | {"series": "series", "time": "time", "order": "order"}

# fmt: off
_spans = _declare(TABLE, Spans, **_SPAN)
_samples = _declare(TABLE, Samples, **_SAMPLE)
_declare(TABLE, SpanSlots, start="start", end="end")
_declare(TABLE, Extents, **_SPAN, low="low", high="high", samples="samples", page="page")
_declare("Block", Block, things="things", series="series", kinds="kinds", edges="edges", time="time",
         order="order", bits="bits", packed="packed")
_declare("Entries", Entries,
         rows=("rows", _declare(TABLE, EntryRows, **_SPAN, flags="flags", size="size")),
         properties=("cells", _declare(TABLE, Properties, _PropertiesForm, **_VALUE, series="series")))
_declare("Parcel", EntryRange, first="first", count="count", source="source", offset="offset",
         known_size="known")
_declare("Stowed", FrameAddress, name="name", offset="offset", length="length")

_update_state = _declare(None, UpdateState, pending=("pending", _samples), last=("last", _samples))
_window_state = _declare(
    None, WindowState, delivered=("delivered", _spans), foreign=("foreign", _spans),
    timers=("timers", _declare(TABLE, Timers, **_SPAN, deadline="deadline",
                               first_order="first_order", flags="flags")),
    cells=("cells", _declare(TABLE, Cells, _CellsForm, **_SAMPLE, start="start", count="count")),
    min_orders=("floors", _declare(TABLE, MinOrders, thing="thing", order="order")),
    carries=("carry", _declare(TABLE, Carries, _CarriesForm, series="series", last=("last", _samples),
                               closed=("closed", _samples))),
    owed=("owed", _declare(None, OwedState, over=("over", _spans), coming=("coming", _spans),
                           clocks=("clocks", _declare(TABLE, ThingClocks, thing="thing", offset="offset",
                                                      deadline="deadline", shown="shown")))))
_no_state = _declare(None, FeedState)
_orders = _declare(TABLE, OrderRange, first="first", last="last")


def _feed_state(stored: Stored | None) -> Any:
    if stored is None:
        return None
    return (_window_state if "timers" in stored else _update_state if stored else _no_state)(stored)


_declare("Define", Define, things="things", series="series", layouts="layouts")
_declare("Records", ops.Records, data="data", first_order="first_order", position="position", now="now",
         wall="wall", recovered="recovered")
_declare("Extend", ops.Extend, blocks="blocks", now="now", wall="wall")
_declare("Remember", ops.Remember, key="key", now="now")
_declare("Close", ops.Close, feed="feed", entries="entries", deliveries="deliveries", now="now", wall="wall",
         which=("keys", lambda stored: (_spans if "thing" in stored else _orders)(stored)))
_declare("Register", ops.Register, token="token", id="id", things="things", parameters="parameters",
         feed="feed", seed=("seed", _feed_state), first_sequence="first_sequence", entries="entries",
         now="now", backlog="backlog")
_declare("Describe", Describe, things="things", properties="properties", fields="fields")
_declare("Unregister", ops.Unregister, token="token")
_declare("Positions", ops.Positions, token="token", handed="handed", cleared="cleared", now="now")
_declare("DeleteThing", ops.DeleteThing, thing="thing")
_declare("Reopen", ops.Reopen, away="away", now="now", wall="wall", skipped="skipped")

_declare("SavedCatalog", SavedCatalog, thing_names="thing_names", live_things="live_things",
         property_names="property_names",
         series=("series", _declare(TABLE, SeriesTable, thing="thing", name="name", live="live")),
         layouts=("layouts", _declare(TABLE, Layouts, thing="thing", width="width", offset="offset")),
         columns=("slots", _declare(TABLE, LayoutColumns, series="series", kind="kind")))
_registration = _declare(None, SavedRegistration, op="op", positions="ring")
_registry = _declare(None, SavedRegistry, next_feed="next_feed",
                     feeds=("feeds", lambda feeds: [(id, _feed_state(each)) for id, each in feeds]),
                     registrations=("registrations", lambda stored: list(map(_registration, stored))))
_declare(None, SavedState, catalog="catalog", registry=("registry", _registry), counters="numbers",
         descriptions="descriptions",
         current=("current", _declare(TABLE, CurrentSamples, **_SAMPLE, top="top")))
# fmt: on


def load[T](kind: type[T], stored: Stored) -> T:
    """Builds a table, or a value that has no tag, from what `codec.decode` gave for it."""
    value: T = FORMS[kind].load(stored)
    return value
