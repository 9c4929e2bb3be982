"""The forwarder: a recorder's aggregators, and playback to them."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from thinghistory.core.errors import InvalidValueError
from thinghistory.core.time.durations import Duration, duration_ns
from thinghistory.core.time.instants import SECOND
from thinghistory.forwarding.aggregator import Aggregator
from thinghistory.forwarding.config import AggregatorConfig, ForwardingConfig
from thinghistory.forwarding.errors import UnknownAggregatorError
from thinghistory.forwarding.playback.jobs import Job, Jobs
from thinghistory.forwarding.playback.playback import Playback, Player
from thinghistory.forwarding.queue import DIRECTORY, Queue, open_queues, queue_names
from thinghistory.forwarding.sources import check_sources
from thinghistory.forwarding.status import noted, retire
from thinghistory.recording.recorder import Recorder

CLOSING_SECONDS = 5.0


class Forwarder:
    """Runs aggregators until it is closed, which must come before the recorder is.

    Their queues are in the recorder's directory, or in memory if it has none.
    """

    def __init__(
        self, recorder: Recorder, config: ForwardingConfig | Sequence[AggregatorConfig] | Mapping[str, Any]
    ) -> None:
        if isinstance(config, Mapping):
            config = ForwardingConfig.from_mapping(config)
        self.config = config if isinstance(config, ForwardingConfig) else ForwardingConfig(config)
        self.aggregators: dict[str, Aggregator] = {}
        self.sources = {each.source: each.name for each in self.config.aggregators if each.source}
        self._recorder = recorder
        self._player, self._jobs = Player(recorder), Jobs()
        self._queues: Recorder | None = None
        if self.config.aggregators or (recorder.directory and (recorder.directory / DIRECTORY).is_dir()):
            recorder.check_writable()
            check_sources(recorder, self.config, {})
            self._queues = open_queues(recorder)
            try:
                self._start(self._queues)
            except BaseException:
                self.close()
                raise

    def _start(self, queues: Recorder) -> None:
        for each in self.config.aggregators:
            queue = Queue(queues, each.name)
            self.aggregators[each.name] = Aggregator(self._recorder, queue, each, self.config.url_of(each))
        for aggregator in self.aggregators.values():
            aggregator.start()
        for name in set(queue_names(queues)) - self.aggregators.keys():
            retire(Queue(queues, name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def aggregator(self, name_or_id: str | int) -> Aggregator:
        """Returns the aggregator with that name, or with that entity id."""
        for aggregator in self.aggregators.values():
            if name_or_id in (aggregator.name, aggregator.config.entity_id):
                return aggregator
        kind = "name" if isinstance(name_or_id, str) else "entity-id"
        raise UnknownAggregatorError(f"no aggregator has the {kind} {name_or_id!r:.80}")

    def target_of(self, playback: Playback) -> Aggregator | None:
        name = self.config.playback_target if playback.target is None else playback.target
        return None if name is None else self.aggregator(name)

    def count(self, playback: Playback) -> int:
        """Returns how many events `play` would send, or trace. With no target, how many match."""
        return self._player.count(playback, self.target_of(playback))

    def check(self, playback: Playback) -> None:
        """Raises if `play` would refuse it."""
        target = self.target_of(playback)
        if playback.skip_duplicates_check:
            return
        if target is None:
            raise InvalidValueError(
                "nothing is sent without a target: name an aggregator, or set playback-target"
            )
        target.check_active()

    def play(self, playback: Playback, progress: Callable[[int], object] = lambda count: None) -> int:
        """Queues the events that the target has not had, and counts them. `progress` gets each subtotal."""
        self.check(playback)
        return self._player.play(playback, self.target_of(playback), progress)

    def start_playback(self, playback: Playback) -> Job:
        """Starts `play` in the background."""
        self.check(playback)
        return self._jobs.start(partial(self.play, playback))

    def playback_job(self, id: str) -> Job | None:
        return self._jobs.get(id)

    def drain(self, timeout: Duration = 30) -> None:
        """Sends what has arrived at each active aggregator, and waits for that or raises `TimeoutError`."""
        deadline = time.monotonic() + duration_ns(timeout, "timeout") / SECOND
        active = [each for each in self.aggregators.values() if each.config.active]
        for aggregator in active:
            aggregator.flush()
        for aggregator in active:
            aggregator.drain(max(deadline - time.monotonic(), 0))

    def status(self) -> list[dict[str, Any]]:
        """Returns the status of each aggregator, also of a removed one that still holds messages."""
        statuses = [aggregator.status() for aggregator in self.aggregators.values()]
        if queues := self._queues:
            former = (name for name in queue_names(queues) if name not in self.aggregators)
            statuses += filter(None, (noted(queues, name, self._recorder) for name in former))
        return statuses

    def queues_status(self) -> dict[str, Any]:
        """Returns the `trouble` and the `damage` of the queues' files, as `Recorder.status` has them."""
        status = self._queues.status() if self._queues else {}
        damage = [each | {"file": f"{DIRECTORY}/{each['file']}"} for each in status.get("damage", [])]
        return {"trouble": status.get("trouble"), "damage": damage}

    def close(self) -> None:
        """Stops sending and playing. What is queued is sent after the next start."""
        deadline = time.monotonic() + CLOSING_SECONDS
        self._jobs.stop()
        self._player.stop()
        for aggregator in self.aggregators.values():
            aggregator.stop(deadline - time.monotonic())
        if self._queues:
            self._queues.close()
