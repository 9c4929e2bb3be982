"""Parses the bodies of writes, and commits them in groups."""
