"""Instants, durations, zones and window bounds, all in int64 nanoseconds."""
