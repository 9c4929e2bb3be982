"""Plug-ins: sources of values that the service finds by name, runs and restarts."""

from thinghistory.plugins.plugin import Plugin, load
from thinghistory.plugins.settings import Settings
from thinghistory.plugins.supervisor import Supervisor

__all__ = ["Plugin", "Settings", "Supervisor", "load"]
