"""Writes a registration's entries to the SQL store, or to a caller's own."""
