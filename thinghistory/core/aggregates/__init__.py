"""The aggregates that `compute` can name. To add one, write its file and list it in `AGGREGATES`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from thinghistory.core.aggregates.aggregate import Aggregate
from thinghistory.core.aggregates.angle import AngleAvg
from thinghistory.core.aggregates.basic import Avg, Max, Min, N, Sum
from thinghistory.core.aggregates.first import First
from thinghistory.core.aggregates.held import Coverage, Integral, TimeAvg
from thinghistory.core.aggregates.increase import Increase
from thinghistory.core.aggregates.percentile import Percentile
from thinghistory.core.aggregates.states import Duration, Starts
from thinghistory.core.aggregates.std import Std
from thinghistory.core.errors import InvalidValueError
from thinghistory.core.messages import brief, suggestion

AGGREGATES: list[Aggregate[Any]] = [
    *(Avg(), Min(), Max(), N(), Sum(), Std(), First(), TimeAvg(), Increase()),
    *(Integral(), Coverage(), Percentile("50", "median"), AngleAvg(), Duration(), Starts()),
]

_OTHER_WORDS = {
    **dict.fromkeys(("mean", "average"), ": did you mean 'avg'?"),
    "count": ": did you mean 'n'?",
    "last": ": leave it out, since an entry has each property's last value under the property's own name.",
    **dict.fromkeys(("percentile", "quantile"), ": name the percentile, such as 'p95'."),
}


def named(name: str) -> Aggregate[Any]:
    """Returns the aggregate of that name, or raises with the right word for it."""
    for each in AGGREGATES:
        if found := each.named(name):
            return found
    known = [each.name for each in AGGREGATES]
    advice = _OTHER_WORDS.get(name) or suggestion(name, known)
    raise InvalidValueError(
        f"has no {brief(name)}{advice} Known: {', '.join(known)}, and percentiles such as p95", "compute"
    )


@lru_cache(maxsize=4096)
def of_key(key: str) -> tuple[str, Aggregate[Any]] | None:
    """Returns the property and the aggregate of a computed key such as `temp.Avg`, or else None."""
    return next(filter(None, (each.of_key(key) for each in AGGREGATES)), None)


def property_of(key: str) -> str:
    return found[0] if (found := of_key(key)) else key


def rank(aggregate: Aggregate[Any]) -> tuple[int, float, str]:
    """Returns what sorts aggregates into the order in which an entry shows their keys."""
    percent = aggregate.percent if isinstance(aggregate, Percentile) else 0
    return list(map(type, AGGREGATES)).index(type(aggregate)), percent, aggregate.name


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.name for each in sorted(map(named, names), key=rank)))
