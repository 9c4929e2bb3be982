"""Writes entries as text tables, CSV and Parquet."""
