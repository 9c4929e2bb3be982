"""Checks what `set`, `update` and `extend` are given, and turns it into blocks."""
