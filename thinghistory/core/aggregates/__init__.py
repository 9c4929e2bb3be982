"""The aggregates that `compute` can name. To add one, write its file and list it in `AGGREGATES`."""

from collections.abc import Iterable
from typing import Any

from thinghistory.core.aggregates.aggregate import Aggregate
from thinghistory.core.aggregates.basic import Avg, Max, Min, N, Sum
from thinghistory.core.aggregates.first import First
from thinghistory.core.aggregates.increase import Increase
from thinghistory.core.aggregates.std import Std
from thinghistory.core.aggregates.time_avg import TimeAvg
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import brief, suggestion

AGGREGATES: list[Aggregate[Any]] = [Avg(), Min(), Max(), N(), Sum(), Std(), First(), TimeAvg(), Increase()]


def named(name: str) -> Aggregate[Any]:
    """Returns the aggregate of that name, or raises with the nearest one."""
    for each in AGGREGATES:
        if found := each.named(name):
            return found
    known = [each.name for each in AGGREGATES]
    raise InvalidValueError(
        f"has no {brief(name)}{suggestion(name, known)} Known: {', '.join(known)}", "compute"
    )


def of_key(key: str) -> Aggregate[Any] | None:
    """Returns the aggregate whose suffix ends a key such as `temp.Avg`, if any does."""
    return next(filter(None, (each.of_key(key) for each in AGGREGATES)), None)


def rank(aggregate: Aggregate[Any]) -> tuple[int, str]:
    """Returns what sorts aggregates into the order in which an entry shows their keys."""
    return list(map(type, AGGREGATES)).index(type(aggregate)), aggregate.name


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(each.name for each in sorted(map(named, set(names)), key=rank))
