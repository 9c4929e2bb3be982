"""The service's status as Prometheus metrics. Counters are totals: Prometheus makes rates of them."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric


@attrs.frozen
class _Number:
    name: str
    path: str  # keys into the status, joined with dots
    meaning: str

    def family(self, *labels: str) -> CounterMetricFamily | GaugeMetricFamily:
        kind = CounterMetricFamily if self.name.endswith("_total") else GaugeMetricFamily
        return kind(f"thinghistory_{self.name}", self.meaning, labels=labels)

    def value(self, item: Any) -> Any:
        for key in self.path.split("."):
            item = item.get(key) if isinstance(item, dict) else None
        return item


class _Flag(_Number):
    def value(self, item: Any) -> bool:
        return bool(super().value(item))


_OF_THE_WHOLE = [
    _Number("samples_total", "samples", "Values recorded."),
    _Number("late_windows_total", "late_windows", "Windows that late values reopened."),
    _Number("things", "things", "Things."),
    _Number("properties", "properties", "Properties of all things."),
    _Number("open_windows", "open_windows", "Windows that have not closed."),
    _Number("history_bytes", "history.bytes", "Size of the available history."),
    _Number("history_limit_bytes", "history.limit", "Its limit."),
    _Number("disk_free_bytes", "disk.free", "Room on the directory's disk."),
    _Flag("disk_failing", "trouble", "1 while the directory cannot be written to."),
    _Flag("disk_damaged", "damage", "1 if damage has been set aside."),
    _Flag("store_failing", "store_error", "1 while the SQL store cannot be used."),
]
# By label. The status lists the items under the label's plural.
_OF_EACH: dict[str, list[_Number]] = {
    "consumer": [
        _Number("consumer_entries_total", "sequence", "Entries closed."),
        _Number("consumer_lost_total", "lost", "Entries dropped by a limit before they were cleared."),
        _Number("consumer_uncleared", "uncleared", "Entries that wait to be cleared."),
        _Number("consumer_lag_seconds", "lag", "Time since the first uncleared entry ended."),
        _Flag("consumer_mirror_failing", "mirror.error", "1 while the consumer's store fails."),
    ],
    "plugin": [
        _Flag("plugin_failing", "error", "1 while the plug-in fails."),
        _Number("plugin_failures_total", "failures", "Times that it was restarted."),
        _Number("plugin_messages_total", "details.messages", "Messages recorded."),
        _Number("plugin_bad_total", "details.bad", "Messages or rows that could not be recorded."),
        _Number("plugin_bad_times_total", "details.bad_times", "Messages whose time could not be used."),
    ],
    "aggregator": [
        _Number("aggregator_queued", "queued", "Messages that wait to be sent."),
        _Number("aggregator_lag_seconds", "lag", "Age of the first of them."),
        _Number("aggregator_sent_total", "sent", "Messages sent."),
        _Number("aggregator_batches_total", "batches", "Batches sent."),
        _Number("aggregator_failures_total", "failures", "Attempts that failed."),
        _Number("aggregator_set_aside", "set_aside", "Messages that the listener refuses."),
        _Flag("aggregator_failing", "error", "1 while the listener fails."),
    ],
    "digest": [_Flag("digest_failing", "error", "1 if the digest's last run failed.")],
}


@attrs.frozen(eq=False)
class _Snapshot:
    status: dict[str, Any]
    answers: Mapping[int, int]

    def collect(self) -> Iterator[Metric]:
        for number in _OF_THE_WHOLE:
            yield _filled(number, [], {(): self.status})
        for label, numbers in _OF_EACH.items():
            items = {(each.get("token") or each["name"],): each for each in self.status[f"{label}s"]}
            yield from (_filled(number, [label], items) for number in numbers)
        counts = {(str(code),): {"count": count} for code, count in sorted(self.answers.items())}
        yield _filled(_Number("http_requests_total", "count", "Requests answered."), ["status"], counts)


def _filled(number: _Number, labels: list[str], items: Mapping[Any, dict[str, Any]]) -> Metric:
    """Builds a metric. `items` are by their labels' values. One that lacks the number is left out."""
    family = number.family(*labels)
    for values, item in items.items():
        if isinstance(value := number.value(item), int | float):
            family.add_metric(values, value)
    return family


def exposition(status: dict[str, Any], answers: Mapping[int, int]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(status, answers))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
