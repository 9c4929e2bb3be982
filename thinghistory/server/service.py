"""One recorder with all that a config asks for. It stops its intake first, and the recorder last."""

import os
import shutil
from collections import Counter
from contextlib import ExitStack
from typing import Any, Self

from thinghistory.core.errors import InvalidValueError
from thinghistory.forwarding import Forwarder
from thinghistory.forwarding.sources import check_sources
from thinghistory.plugins import Supervisor
from thinghistory.recording.recorder import Recorder
from thinghistory.server.config.config import Config
from thinghistory.server.housekeeping import Housekeeper
from thinghistory.server.intake.committer import Committer
from thinghistory.server.tokens import Keyring, main_token


class Service:
    def __init__(self, directory: str | os.PathLike[str] | None, config: Config | None = None) -> None:
        self.config = config = config or Config.from_mapping()
        self.answers: Counter[int] = Counter()  # by HTTP status
        self.message_refusal: str | None = None  # why the disk refused the last one for an aggregator
        with ExitStack() as stack:
            recorder = Recorder(
                directory, node=config.node, history_limit=config.history_limit, store_url=config.store_url
            )
            self.recorder = stack.enter_context(recorder)
            self.token = main_token(recorder.directory)
            self.keyring = Keyring(self.token, config.tokens)
            self.plugins = [Supervisor(kind, recorder, settings) for kind, settings in config.plugins]
            check_sources(recorder, config.forwarding, {c.token: c.parameters for c in config.consumers})
            self.housekeeper = Housekeeper(recorder, config.digests)
            for rule in config.descriptions:
                recorder.describe(rule.things, rule.properties, **rule.fields)
            self._register_consumers()
            self.forwarding = Forwarder(recorder, config.forwarding)
            stack.callback(self.forwarding.close)
            self.committer = Committer(recorder)
            stack.callback(self.committer.close)
            workers: list[Housekeeper | Supervisor] = [self.housekeeper, *self.plugins]
            for worker in workers:
                worker.start()
                stack.callback(worker.stop)
            self._stack = stack.pop_all()

    def _register_consumers(self) -> None:
        for number, each in enumerate(self.config.consumers):
            try:
                self.recorder.register(each.things, each.parameters, token=each.token, replace=True)
            except InvalidValueError as error:
                raise error.within(f"consumers[{number}]") from None

    @property
    def refusal(self) -> str | None:
        """Why the disk refused the last HTTP write of values, or else the last message, if it did."""
        return self.committer.refusal or self.message_refusal

    def status(self) -> dict[str, Any]:
        """Returns the recorder's status, with the disk, the plug-ins, the aggregators and the digests."""
        directory = self.recorder.directory
        status, queues = self.recorder.status(), self.forwarding.queues_status()
        return {
            **status,
            "trouble": status["trouble"] or queues["trouble"] or self.refusal,
            "damage": status["damage"] + queues["damage"],
            **self.housekeeper.status(),
            "disk": shutil.disk_usage(directory)._asdict() if directory else None,
            "plugins": [plugin.status() for plugin in self.plugins],
            "aggregators": self.forwarding.status(),
        }

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
