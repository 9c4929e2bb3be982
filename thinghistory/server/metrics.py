"""The service's status as Prometheus metrics. Counters are totals: Prometheus makes rates of them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

# For each part of the status: its label, and each metric's name, the path to its number, and its help.
_METRICS: dict[str, tuple[str, list[tuple[str, str, str]]]] = {
    "": (
        "",
        [
            ("samples_total", "samples", "Values recorded."),
            ("late_windows_total", "late_windows", "Windows that late values reopened."),
            ("things", "things", "Things."),
            ("properties", "properties", "Properties of all things."),
            ("open_windows", "open_windows", "Windows that have not closed."),
            ("history_bytes", "history.bytes", "Size of the available history."),
            ("history_limit_bytes", "history.limit", "Its limit."),
            ("disk_free_bytes", "disk.free", "Room on the directory's disk."),
            ("disk_failing", "trouble?", "1 while the directory cannot be written to."),
            ("disk_damaged", "damage?", "1 if damage has been set aside."),
            ("store_failing", "store_error?", "1 while the SQL store cannot be used."),
        ],
    ),
    "consumers": (
        "consumer",
        [
            ("consumer_entries_total", "sequence", "Entries closed."),
            ("consumer_lost_total", "lost", "Entries dropped by a limit before they were cleared."),
            ("consumer_uncleared", "uncleared", "Entries that wait to be cleared."),
            ("consumer_lag_seconds", "lag", "Time since the first uncleared entry ended."),
            ("consumer_mirror_failing", "mirror.error?", "1 while the consumer's store fails."),
        ],
    ),
    "plugins": (
        "plugin",
        [
            ("plugin_failing", "error?", "1 while the plug-in fails."),
            ("plugin_failures_total", "failures", "Times that it was restarted."),
            ("plugin_messages_total", "details.messages", "Messages recorded."),
            ("plugin_bad_total", "details.bad", "Messages or rows that could not be recorded."),
            ("plugin_bad_times_total", "details.bad_times", "Messages whose time could not be used."),
        ],
    ),
    "aggregators": (
        "aggregator",
        [
            ("aggregator_queued", "queued", "Messages that wait to be sent."),
            ("aggregator_lag_seconds", "lag", "Age of the first of them."),
            ("aggregator_sent_total", "sent", "Messages sent."),
            ("aggregator_batches_total", "batches", "Batches sent."),
            ("aggregator_failures_total", "failures", "Attempts that failed."),
            ("aggregator_set_aside", "set_aside", "Messages that the listener refuses."),
            ("aggregator_failing", "error?", "1 while the listener fails."),
        ],
    ),
    "digests": ("digest", [("digest_failing", "error?", "1 if the digest's last run failed.")]),
    "answers": ("status", [("http_requests_total", "count", "Requests answered.")]),
}


@attrs.frozen(eq=False)
class _Snapshot:
    status: dict[str, Any]

    def collect(self) -> Iterator[Metric]:
        for part, (label, metrics) in _METRICS.items():
            for name, path, meaning in metrics:
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                family = kind(f"thinghistory_{name}", meaning, labels=[label] if part else [])
                for item in self.status[part] if part else [self.status]:
                    if isinstance(number := _number(item, path), int | float):
                        family.add_metric([item.get("token") or item["name"]] if part else [], number)
                yield family


def _number(item: Any, path: str) -> Any:
    """With a `?`, whether there is anything at the path."""
    for key in path.removesuffix("?").split("."):
        item = item.get(key) if isinstance(item, dict) else None
    return bool(item) if path.endswith("?") else item


def exposition(status: dict[str, Any], answers: Mapping[int, int]) -> bytes:
    counts: Iterable[dict[str, Any]] = [
        {"name": str(code), "count": n} for code, n in sorted(answers.items())
    ]
    registry = CollectorRegistry()
    registry.register(_Snapshot(status | {"answers": counts}))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
