"""`Recorder.register`: a new registration, one that resumes, or one that replaces another."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import attrs
import numpy as np

from thinghistory.core import ops
from thinghistory.core.errors import InvalidTypeError, InvalidValueError, StorageError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.recipe import Recipe, computing_part
from thinghistory.core.registry import Registration
from thinghistory.core.seeding import Seeding
from thinghistory.recording.engine import Engine


def checked_parameters(parameters: HistoryParameters | None) -> HistoryParameters:
    if parameters is None:
        return HistoryParameters()
    if not isinstance(parameters, HistoryParameters):
        raise InvalidTypeError(f"parameters must be HistoryParameters, not {type(parameters).__name__}")
    return parameters


@lru_cache(maxsize=256)
def resolved(parameters: HistoryParameters, *, named: bool, has_directory: bool) -> HistoryParameters:
    """The parameters with `persistent` settled, if they can be registered."""
    if not parameters.sampling_window and Recipe.of(parameters).aggregates:
        raise InvalidValueError("compute, and a computed key in properties, need a sampling_window")
    if parameters.persistent and not has_directory:
        raise InvalidValueError("persistent=True needs a recorder with a directory")
    if parameters.persistent is None:
        return attrs.evolve(parameters, persistent=named and has_directory)
    return parameters


def register(
    engine: Engine,
    token: str,
    things: tuple[str, ...],
    parameters: HistoryParameters,
    replace: bool,
    prepare: Callable[[str], None],
) -> None:
    """`prepare` gets the registration's id before the registration can outlive a kill."""
    with suppress(StorageError):  # resuming needs no room on the disk
        engine.mend()
    with engine as state:
        engine.check()
        known = state.registry.registrations.get(token)
        if known and (known.things, known.parameters) == (things, parameters):
            if parameters.token_expiration:
                engine.note(ops.Positions(token, 0, 0, engine.now()), durable=known.persistent)
            return
        if known and not replace:
            raise InvalidValueError(
                f"the token {token!r} is registered with {_difference(known, things, parameters)}: "
                "pass replace=True to change it"
            )
        if known:
            known.limit(engine.clock.time_ns())
        durable = bool(parameters.persistent or (known and known.persistent))
        op = _registering(engine, token, things, parameters, known)
        prepare(op.id)
        engine.commit(op, durable=durable)


def _registering(
    engine: Engine,
    token: str,
    things: tuple[str, ...],
    parameters: HistoryParameters,
    known: Registration | None,
) -> ops.Register:
    state, now = engine.state, engine.now()
    identity, first = (known.id, known.ring.last + 1) if known else (os.urandom(8).hex(), 1)
    op = partial(ops.Register, token, identity, things, parameters, first_sequence=first, now=now)
    if known and _work(known.things, known.parameters) == _work(things, parameters):
        return op(feed=known.feed.id, seed=None, entries=[])
    existing = state.existing(things) if state.catalog.matching(things) else np.empty(0, np.int64)
    entries, seed, backlog = list[Any](), dict[str, Any](), None
    if known or len(existing):
        seeding = Seeding(state, existing, parameters, known, now, engine.clock.time_ns())
        parts = seeding.entries()
        entries = engine.storage.keep(parts) if engine.storage else list(filter(len, parts))
        seed = seeding.seed()
    if known:  # the feed that it leaves may drop the state that it seems to have
        feed = state.registry.next_feed
        if parameters.persistent and not known.persistent:
            backlog = known.ring.handed, known.ring.cleared, list(known.ring.parcels)
    else:
        feed, seed = state.registry.feed_for(parameters, existing, seed)
    return op(feed=feed, seed=seed, entries=entries, backlog=backlog)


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
