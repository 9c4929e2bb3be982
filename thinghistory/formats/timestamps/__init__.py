"""Finds a table's time columns, and reads them in any usual spelling and zone."""
