"""Entries, the results that callers get: how they are built, read from the history and converted."""
