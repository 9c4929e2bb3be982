"""The service: one recorder with its HTTP API, its page, plug-ins and aggregators."""

from importlib import import_module

from thinghistory.core.messages import needs_extra

with needs_extra("server", "the service"):
    for _package in "fastapi", "uvicorn", "yaml", "prometheus_client", "plotly":
        import_module(_package)
