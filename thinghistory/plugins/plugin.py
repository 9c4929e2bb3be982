"""The base class of plug-ins, and their lookup by name in the entry-point group `thinghistory.plugins`."""

from abc import ABC, abstractmethod
from importlib.metadata import entry_points
from threading import Event
from typing import Any

from thinghistory.core.errors import InvalidValueError, ThingHistoryError
from thinghistory.core.messages import nearest
from thinghistory.plugins.settings import Settings
from thinghistory.recording.recorder import Recorder

GROUP = "thinghistory.plugins"


class Plugin(ABC):
    """A source of values. Its constructor checks the settings and touches no device or network."""

    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        self.recorder = recorder

    @abstractmethod
    def run(self, stop: Event) -> None:
        """Records until `stop` is set, on a thread of its own. If it raises, it is called again later."""

    def status(self) -> dict[str, Any]:
        """Returns plain values for the page and the metrics. `ready`, if given, says whether it works now."""
        return {}


def load(name: str) -> type[Plugin]:
    found = entry_points(group=GROUP)
    if name not in found.names:
        hint = f"did you mean {nearest(name, found.names)!r}?" if found else "install thinghistory with pip"
        raise InvalidValueError(f"no plug-in named {name!r:.60} is installed: {hint}")
    try:
        kind = found[name].load()
    except ThingHistoryError:
        raise
    except Exception as error:
        raise InvalidValueError(f"the plug-in {name!r} cannot be imported: {error!r}") from error
    if not (isinstance(kind, type) and issubclass(kind, Plugin)):
        raise InvalidValueError(f"the plug-in {name!r} is not a subclass of thinghistory.plugins.Plugin")
    return kind
