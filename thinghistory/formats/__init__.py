"""Turns the bytes of tables, JSON and line protocol into rows, and entries into tables."""
