"""`Recorder.register`: a new registration, one that resumes, or one that replaces another."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import attrs
import numpy as np

from thinghistory.core import ops
from thinghistory.core.backfill import Seeding
from thinghistory.core.entries.entries import Entries
from thinghistory.core.errors import InvalidTypeError, InvalidValueError, StorageError
from thinghistory.core.parameters import HistoryParameters
from thinghistory.core.registry import Registration
from thinghistory.core.windows.recipe import Recipe, computing_part
from thinghistory.recording.engines.live import Engine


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

    def commit(known: Registration | None, **start: Any) -> None:
        identity, first = (known.id, known.ring.last + 1) if known else (os.urandom(8).hex(), 1)
        op = ops.Register(
            token, identity, things, parameters, first_sequence=first, now=engine.now(), **start
        )
        prepare(identity)
        engine.commit(op, durable=bool(parameters.persistent or (known and known.persistent)))

    with suppress(StorageError):  # resuming needs no room on the disk
        engine.mend()
    with engine as state:
        engine.check()
        known = state.registry.registrations.get(token)
        if known and (known.things, known.parameters) == (things, parameters):
            if parameters.token_expiration:
                engine.note(ops.Positions(token, 0, 0, engine.now()), durable=known.persistent)
            return None
        if known and not replace:
            raise InvalidValueError(
                f"the token {token!r} is registered with {_difference(known, things, parameters)}: "
                "pass replace=True to change it"
            )
        if known:
            known.limit(engine.clock.time_ns())
            return commit(known, **_replacing(engine, things, parameters, known))
        if not state.catalog.matching(things):
            feed, _ = state.registry.feed_for(parameters, np.empty(0, np.int64), {})
            return commit(None, feed=feed, seed={}, entries=[])
        seeding = Seeding(
            state, state.existing(things), parameters, None, engine.now(), engine.clock.time_ns()
        )
        parts = seeding.entries()
    with engine.seeding:  # years of history take minutes, in which recording goes on
        engine.check()
        entries, seed = _kept(engine, parts), seeding.seed()
    with engine as state:
        engine.check()
        if token not in state.registry.registrations:
            existing = state.existing(things)
            later, seed = seeding.caught_up(seed, existing, engine.now())
            feed, seed = state.registry.feed_for(parameters, existing, seed)
            return commit(None, feed=feed, seed=seed, entries=entries + _kept(engine, [later]))
    return register(engine, token, things, parameters, replace, prepare)  # another thread was quicker


def _kept(engine: Engine, parts: Iterable[Entries]) -> list[Any]:
    def checked() -> Iterator[Entries]:
        for entries in filter(len, parts):
            engine.check()
            yield entries

    return engine.storage.keep(checked()) if engine.storage else list(checked())


def _replacing(
    engine: Engine, things: tuple[str, ...], parameters: HistoryParameters, known: Registration
) -> dict[str, Any]:
    """The fields of `Register` that say how it starts."""
    if _work(known.things, known.parameters) == _work(things, parameters):
        return {"feed": known.feed.id, "seed": None, "entries": []}
    state, backlog = engine.state, None
    seeding = Seeding(state, state.existing(things), parameters, known, engine.now(), engine.clock.time_ns())
    entries = _kept(engine, seeding.entries())
    if parameters.persistent and not known.persistent:
        backlog = known.ring.handed, known.ring.cleared, list(known.ring.parcels)
    # A new feed: the one that it leaves may drop the state that it seems to have.
    return {"feed": state.registry.next_feed, "seed": seeding.seed(), "entries": entries, "backlog": backlog}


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
