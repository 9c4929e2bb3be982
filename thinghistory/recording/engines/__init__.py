"""Runs the core with a clock, a lock and threads: in memory, on a directory, or read-only."""
