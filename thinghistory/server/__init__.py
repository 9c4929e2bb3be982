"""The service: one recorder with its HTTP API, its page, plug-ins and aggregators."""
