"""Implements `Recorder.register`: a new registration, one that resumes, or one that replaces another."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import attrs
import numpy as np

from thinghistory.core import ops
from thinghistory.core.backfill import Backfill
from thinghistory.core.delivery.feed import FeedState
from thinghistory.core.errors import InvalidTypeError, InvalidValueError, TokenConflictError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.registry import Registration
from thinghistory.core.state import State
from thinghistory.core.windows.recipe import Recipe, computing_part
from thinghistory.recording.engines.writable import Commit, WritableEngine


def checked_parameters(parameters: HistoryParameters | None) -> HistoryParameters:
    if parameters is None:
        return HistoryParameters()
    if not isinstance(parameters, HistoryParameters):
        raise InvalidTypeError(f"parameters must be HistoryParameters, not {type(parameters).__name__}")
    return parameters


@lru_cache(maxsize=256)
def resolved(parameters: HistoryParameters, *, named: bool, has_directory: bool) -> HistoryParameters:
    """Returns the parameters with `persistent` decided, or raises if they cannot be registered."""
    if not parameters.sampling_window and Recipe(parameters).aggregates:
        raise InvalidValueError("compute, and a computed key in properties, need a sampling_window")
    if parameters.fill and not parameters.sampling_window:
        raise InvalidValueError("needs a sampling_window", "fill")
    if parameters.persistent and not has_directory:
        raise InvalidValueError("persistent=True needs a recorder with a directory")
    if parameters.persistent is None:
        return attrs.evolve(parameters, persistent=named and has_directory)
    return parameters


def register(
    engine: WritableEngine,
    token: str,
    things: tuple[str, ...],
    parameters: HistoryParameters,
    replace: bool,
    prepare: Callable[[str], None],
) -> None:
    """Registers a token. `prepare` gets the registration's id before the registration can outlive a kill."""

    def add(commit: Commit, known: Registration | None, **start: Any) -> None:
        identity, first = (known.id, known.ring.last + 1) if known else (os.urandom(8).hex(), 1)
        op = ops.Register(
            token, identity, things, parameters, first_sequence=first, now=engine.now(), **start
        )
        prepare(identity)
        commit(op, durable=bool(parameters.persistent or (known and known.persistent)))

    with engine.write() as (state, commit):
        if known := state.registry.registrations.get(token):
            same = (known.things, known.parameters) == (things, parameters)
            if not (same or replace):
                difference = _difference(known, things, parameters)
                raise TokenConflictError(f"the token {token!r} is registered with {difference}")
            with engine.use(token):
                if same:
                    return engine.move(known)
                return add(commit, known, **_replacing(engine, state, things, parameters, known))
        if not state.catalog.matching(things):
            feed, seed = state.registry.feed_for(parameters, np.empty(0, np.int64), FeedState())
            return add(commit, None, feed=feed, seed=seed, entries=[])
        backfill = Backfill(state, things, parameters, engine.now(), engine.clock.time_ns())
        past = backfill.entries(None)
    with engine.backfilling():  # years of history take minutes, in which recording goes on
        entries, seed = engine.keep(past), backfill.seed()
    with engine.write() as (state, commit):
        if token not in state.registry.registrations:
            existing = state.existing(things)
            later, seed = backfill.caught_up(seed, existing, engine.now(), engine.clock.time_ns())
            feed, seed = state.registry.feed_for(parameters, existing, seed)
            return add(commit, None, feed=feed, seed=seed, entries=entries + engine.keep([later]))
    return register(engine, token, things, parameters, replace, prepare)  # another thread was quicker


def _replacing(
    engine: WritableEngine,
    state: State,
    things: tuple[str, ...],
    parameters: HistoryParameters,
    known: Registration,
) -> dict[str, Any]:
    """Returns the fields of `Register` that say how the replacement starts."""
    if _work(known.things, known.parameters) == _work(things, parameters):
        return {"feed": known.feed.id, "seed": None, "entries": []}
    backfill, backlog = Backfill(state, things, parameters, engine.now(), engine.clock.time_ns()), None
    entries = engine.keep(backfill.entries(known))
    if parameters.persistent and not known.persistent:
        backlog = known.ring.handed, known.ring.cleared, list(known.ring.ranges)
    # It takes a new feed, since leaving the old one may drop that one's state.
    return {"feed": state.registry.next_feed, "seed": backfill.seed(), "entries": entries, "backlog": backlog}


def _work(things: tuple[str, ...], parameters: HistoryParameters) -> object:
    return things, computing_part(parameters), parameters.persistent


def _difference(known: Registration, things: tuple[str, ...], parameters: HistoryParameters) -> str:
    old = {"things": list(known.things)} | known.parameters.to_dict()
    new = {"things": list(things)} | parameters.to_dict()
    return "; ".join(
        f"other {name}"
        if name == "history_store_parameters"
        else f"{name} {old.get(name, 'unset')}, not {new.get(name, 'unset')}"
        for name in old | new
        if old.get(name) != new.get(name)
    )
